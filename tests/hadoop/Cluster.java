import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeDescriptor;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.datanode.metrics.DataNodeMetrics;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.metrics2.lib.MutableCounterLong;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.log4j.PatternLayout;
import org.apache.log4j.WriterAppender;

/**
 * A NameNode and some DataNodes in one JVM, driven from stdin; hadoop.sh has the usage.
 *
 * <p>The daemons are started directly, because MiniDFSCluster brings test shortcuts (such as
 * skipping fsync) that would hide what the tests look for.
 */
public final class Cluster {
  private static final String HOST = "127.0.0.1";

  private final Configuration conf = new HdfsConfiguration();
  private final List<DataNode> dataNodes = new ArrayList<>();
  private final Path dir;
  // Ports are 0 until first bound, then kept: a real daemon comes back at the same address.
  private final int[] dataPorts;
  private int namePort;
  private NameNode nameNode;
  private long fsyncsOfStoppedNodes;

  private Cluster(String[] args) {
    dir = Path.of(args[0]).toAbsolutePath().normalize();
    // A DataNode uses its directory's URI as a format string, and splits the setting at commas.
    if (dir.toUri().toString().matches(".*[%,].*")) {
      throw new IllegalArgumentException("DIR must hold no comma and need no URI escapes: " + dir);
    }
    int count = 3;
    List<String[]> overrides = new ArrayList<>();
    for (int i = 1; i < args.length; i++) {
      if (args[i].equals("--datanodes") && i + 1 < args.length) {
        count = Integer.parseUnsignedInt(args[++i]);
      } else if (args[i].equals("--port") && i + 1 < args.length) {
        namePort = Integer.parseUnsignedInt(args[++i]);
      } else if (args[i].matches("-D[^=]+=.*")) {
        overrides.add(args[i].substring(2).split("=", 2));
      } else {
        throw new IllegalArgumentException("unknown or incomplete option: " + args[i]);
      }
    }
    dataPorts = new int[count];

    conf.set("hadoop.tmp.dir", dir.resolve("tmp").toString());
    conf.set("dfs.namenode.name.dir", dir.resolve("name").toUri().toString());
    conf.set("dfs.namenode.http-address", HOST + ":0");
    conf.set("dfs.datanode.http.address", HOST + ":0");
    conf.set("dfs.datanode.ipc.address", HOST + ":0");
    conf.set("dfs.datanode.hostname", HOST);
    conf.setInt("dfs.replication", Math.max(1, Math.min(3, count)));
    // Short waits, so that restarts take seconds.
    conf.set("dfs.namenode.safemode.extension", "0");
    conf.set("dfs.heartbeat.interval", "1s");
    conf.set("ipc.client.connect.retry.interval", "200");
    // With so few nodes, passing over a busy one would shorten pipelines at random.
    conf.set("dfs.namenode.redundancy.considerLoad", "false");
    overrides.forEach(pair -> conf.set(pair[0], pair[1]));
  }

  private void startNameNode() throws IOException {
    if (nameNode != null) {
      return;
    }
    conf.set("fs.defaultFS", "hdfs://" + HOST + ":" + namePort);
    conf.set("dfs.namenode.rpc-address", HOST + ":" + namePort);
    if (!Files.exists(dir.resolve("name/current"))) {
      NameNode.format(new Configuration(conf));
    }
    nameNode = new NameNode(new Configuration(conf));
    namePort = nameNode.getNameNodeAddress().getPort();
    conf.set("fs.defaultFS", "hdfs://" + HOST + ":" + namePort);
    conf.set("dfs.namenode.rpc-address", HOST + ":" + namePort);
  }

  private void stopNameNode() {
    if (nameNode != null) {
      nameNode.stop();
      nameNode.join();
      nameNode = null;
    }
  }

  private void startDataNodes() throws IOException {
    for (int i = dataNodes.size(); i < dataPorts.length; i++) {
      Configuration own = new Configuration(conf);
      own.set("dfs.datanode.data.dir", dir.resolve("data" + i).toUri().toString());
      own.set("dfs.datanode.address", HOST + ":" + dataPorts[i]);
      DataNode node = DataNode.createDataNode(new String[0], own);
      dataPorts[i] = node.getXferPort();
      dataNodes.add(node);
    }
  }

  private void stopDataNodes() throws ReflectiveOperationException {
    dataNodes.forEach(DataNode::shutdown);
    fsyncsOfStoppedNodes = fsyncs();
    dataNodes.clear();
  }

  /** Waits until files can be read and written, unless one side is stopped. */
  private void awaitReady() throws InterruptedException, TimeoutException {
    if (nameNode == null || dataNodes.size() < dataPorts.length) {
      return;
    }
    long start = System.nanoTime();
    while (nameNode.isInSafeMode() || !dataNodes.stream().allMatch(this::hasReported)) {
      if (System.nanoTime() - start > TimeUnit.MINUTES.toNanos(2)) {
        throw new TimeoutException("still in safe mode, or a DataNode has not reported");
      }
      Thread.sleep(20);
    }
  }

  private boolean hasReported(DataNode node) {
    if (!node.isDatanodeFullyStarted()) {
      return false;
    }
    DatanodeDescriptor seen =
        nameNode.getNamesystem().getBlockManager().getDatanodeManager()
            .getDatanode(node.getDatanodeUuid());
    return seen != null && seen.isHeartbeatedSinceRegistration() && seen.checkBlockReportReceived();
  }

  private long fsyncs() throws ReflectiveOperationException {
    // The counter has no getter, and JMX serves a copy that is up to ten seconds old.
    Field counter = DataNodeMetrics.class.getDeclaredField("fsyncCount");
    counter.setAccessible(true);
    long sum = fsyncsOfStoppedNodes;
    for (DataNode node : dataNodes) {
      sum += ((MutableCounterLong) counter.get(node.getMetrics())).value();
    }
    return sum;
  }

  private String answer(String command) {
    try {
      switch (command) {
        case "stop-namenode" -> stopNameNode();
        case "stop-datanodes" -> stopDataNodes();
        case "start-namenode" -> {
          startNameNode();
          awaitReady();
        }
        case "start-datanodes" -> {
          startDataNodes();
          awaitReady();
        }
        case "fsyncs" -> {
          return Long.toString(fsyncs());
        }
        default -> {
          return "error: unknown command: " + command;
        }
      }
      return "ok";
    } catch (Exception e) {
      e.printStackTrace();
      return "error: " + e.toString().replace('\n', ' ');
    }
  }

  /** Sends logs and stray prints to DIR/hadoop.log, so that stdout holds only answers. */
  private void redirectOutput() throws IOException {
    Files.createDirectories(dir.resolve("tmp"));
    // Jetty unpacks the web UIs there.
    System.setProperty("java.io.tmpdir", dir.resolve("tmp").toString());
    PrintStream log = new PrintStream(new FileOutputStream(dir + "/hadoop.log", true), true);
    System.setOut(log);
    System.setErr(log);
    Logger root = Logger.getRootLogger();
    root.removeAllAppenders();
    root.addAppender(new WriterAppender(new PatternLayout("%d %p %c{1}: %m%n"), log));
    root.setLevel(Level.INFO);
  }

  private void run(PrintStream out) throws Exception {
    redirectOutput();
    // Only lets several daemons register their metrics in one JVM.
    DefaultMetricsSystem.setMiniClusterMode(true);
    startNameNode();
    startDataNodes();
    awaitReady();
    out.println("hdfs://" + HOST + ":" + namePort);

    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      out.println(answer(line.strip()));
    }
    stopDataNodes();
    stopNameNode();
  }

  public static void main(String[] args) {
    PrintStream err = System.err;
    int status = 0;
    try {
      new Cluster(args).run(System.out);
    } catch (Throwable e) {
      err.println("hadoop.sh cluster: " + e);
      if (System.err != err) {
        e.printStackTrace();
      }
      status = 1;
    }
    // Hadoop's threads would keep a half-started cluster alive.
    System.exit(status);
  }
}
