import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeDescriptor;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.datanode.metrics.DataNodeMetrics;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.metrics2.lib.MutableCounterLong;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.ProxyUsers;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.log4j.PatternLayout;
import org.apache.log4j.WriterAppender;

/**
 * NameNodes and DataNodes in one JVM, driven from stdin; hadoop.sh has the usage.
 *
 * <p>The daemons are started directly, because MiniDFSCluster brings test shortcuts (such as
 * skipping fsync) that would hide what the tests look for. This compiles with Hadoop 2 and 3.
 */
public final class Cluster {
  private static final String HOST = "127.0.0.1";
  private static final String SERVICE = "pair";
  private static final Map<String, String> TOOLS =
      Map.of(
          "dfs", "org.apache.hadoop.fs.FsShell",
          "dfsadmin", "org.apache.hadoop.hdfs.tools.DFSAdmin",
          "ec", "org.apache.hadoop.hdfs.tools.ECAdmin",
          "crypto", "org.apache.hadoop.hdfs.tools.CryptoAdmin",
          "key", "org.apache.hadoop.crypto.key.KeyShell");

  private final Configuration conf = new HdfsConfiguration();
  private final List<DataNode> dataNodes = new ArrayList<>();
  private final Path dir;
  // Ports are kept: a real daemon comes back at the same address.
  private final int[] dataPorts;
  private final int[] namePorts;
  private final NameNode[] nameNodes;
  private long fsyncsOfStoppedNodes;

  private Cluster(String[] args) {
    dir = Path.of(args[0]).toAbsolutePath().normalize();
    // A DataNode uses its directory's URI as a format string, and splits the setting at commas.
    if (dir.toUri().toString().matches(".*[%,].*")) {
      throw new IllegalArgumentException("DIR must hold no comma and need no URI escapes: " + dir);
    }
    int count = 3;
    int nameCount = 1;
    int firstPort = freePort();
    List<String[]> overrides = new ArrayList<>();
    for (int i = 1; i < args.length; i++) {
      if (args[i].equals("--datanodes") && i + 1 < args.length) {
        count = Integer.parseUnsignedInt(args[++i]);
      } else if (args[i].equals("--port") && i + 1 < args.length) {
        firstPort = Integer.parseUnsignedInt(args[++i]);
      } else if (args[i].equals("--namenodes") && i + 1 < args.length) {
        nameCount = Integer.parseUnsignedInt(args[++i]);
      } else if (args[i].matches("-D[^=]+=.*")) {
        overrides.add(args[i].substring(2).split("=", 2));
      } else {
        throw new IllegalArgumentException("unknown or incomplete option: " + args[i]);
      }
    }
    dataPorts = Stream.generate(Cluster::freePort).limit(count).mapToInt(port -> port).toArray();
    namePorts = new int[Math.max(1, nameCount)];
    namePorts[0] = firstPort;
    nameNodes = new NameNode[nameCount];
    conf.set("fs.defaultFS", url());
    if (nameCount > 1) {
      configureHighAvailability();
    }

    conf.set("hadoop.tmp.dir", dir.resolve("tmp").toString());
    conf.set("dfs.namenode.http-address", HOST + ":0");
    conf.set("dfs.datanode.http.address", HOST + ":0");
    conf.set("dfs.datanode.ipc.address", HOST + ":0");
    conf.set("dfs.datanode.hostname", HOST);
    conf.setInt("dfs.replication", Math.max(1, Math.min(3, count)));
    // Short waits, so that restarts take seconds.
    conf.set("dfs.namenode.safemode.extension", "0");
    conf.set("dfs.heartbeat.interval", "1");
    conf.set("ipc.client.connect.retry.interval", "200");
    // With so few nodes, passing over a busy one would shorten pipelines at random.
    conf.set("dfs.namenode.redundancy.considerLoad", "false");
    overrides.forEach(pair -> conf.set(pair[0], pair[1]));
  }

  /** Below the ports that the kernel hands out, so that none is taken while its daemon is down. */
  private static int freePort() {
    while (true) {
      int port = 10_000 + new Random().nextInt(20_000);
      try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getByName(HOST))) {
        return socket.getLocalPort();
      } catch (IOException taken) {
        // Another will do.
      }
    }
  }

  private String url() {
    return "hdfs://" + HOST + ":" + namePorts[0];
  }

  private void configureHighAvailability() {
    List<String> ids = new ArrayList<>();
    for (int i = 0; i < namePorts.length; i++) {
      namePorts[i] = i == 0 ? namePorts[0] : freePort();
      ids.add("nn" + i);
      conf.set("dfs.namenode.rpc-address." + SERVICE + ".nn" + i, HOST + ":" + namePorts[i]);
      conf.set("dfs.namenode.http-address." + SERVICE + ".nn" + i, HOST + ":" + freePort());
    }
    conf.set("fs.defaultFS", "hdfs://" + SERVICE);
    conf.set("dfs.nameservices", SERVICE);
    conf.set("dfs.ha.namenodes." + SERVICE, String.join(",", ids));
    conf.set("dfs.namenode.shared.edits.dir", dir.resolve("edits").toUri().toString());
    conf.set(
        "dfs.client.failover.proxy.provider." + SERVICE,
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
  }

  private Configuration confOfNameNode(int index) {
    Configuration own = new Configuration(conf);
    own.set("dfs.namenode.name.dir", dir.resolve("name" + index).toUri().toString());
    if (nameNodes.length > 1) {
      own.set("dfs.nameservice.id", SERVICE);
      own.set("dfs.ha.namenode.id", "nn" + index);
    }
    return own;
  }

  private void format() throws IOException {
    NameNode.format(confOfNameNode(0));
    for (int i = 1; i < nameNodes.length; i++) {
      Path copy = Files.createDirectories(dir.resolve("name" + i + "/current"));
      try (Stream<Path> files = Files.list(dir.resolve("name0/current"))) {
        for (Path file : files.toList()) {
          Files.copy(file, copy.resolve(file.getFileName()));
        }
      }
    }
  }

  private void startNameNodes() throws IOException {
    for (int i = 0; i < nameNodes.length; i++) {
      if (!Files.exists(dir.resolve("name0/current"))) {
        format();
      }
      if (nameNodes[i] == null) {
        nameNodes[i] = new NameNode(confOfNameNode(i));
      }
    }
  }

  private void stopNameNode(int index) {
    if (nameNodes[index] != null) {
      nameNodes[index].stop();
      nameNodes[index].join();
      nameNodes[index] = null;
    }
  }

  private void activate(int index) throws IOException {
    StateChangeRequestInfo request = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);
    for (int i = 0; i < nameNodes.length; i++) {
      if (i != index && nameNodes[i] != null) {
        nameNodes[i].getRpcServer().transitionToStandby(request);
      }
    }
    nameNodes[index].getRpcServer().transitionToActive(request);
  }

  private void startDataNodes() throws IOException {
    for (int i = dataNodes.size(); i < dataPorts.length; i++) {
      Configuration own = new Configuration(conf);
      own.set("dfs.datanode.data.dir", dir.resolve("data" + i).toUri().toString());
      own.set("dfs.datanode.address", HOST + ":" + dataPorts[i]);
      dataNodes.add(DataNode.createDataNode(new String[0], own));
    }
  }

  private void stopDataNodes() throws ReflectiveOperationException {
    dataNodes.forEach(DataNode::shutdown);
    fsyncsOfStoppedNodes = fsyncs();
    dataNodes.clear();
  }

  /** Waits until files can be read and written, unless one side is stopped. */
  private void awaitReady() throws InterruptedException, TimeoutException {
    if (dataNodes.size() < dataPorts.length) {
      return;
    }
    long start = System.nanoTime();
    while (!dataNodes.stream().allMatch(DataNode::isDatanodeFullyStarted)
        || !Stream.of(nameNodes).filter(Objects::nonNull).allMatch(this::isReady)) {
      if (System.nanoTime() - start > TimeUnit.MINUTES.toNanos(2)) {
        throw new TimeoutException("still in safe mode, or a DataNode has not reported");
      }
      Thread.sleep(20);
    }
  }

  private boolean isReady(NameNode nameNode) {
    return !nameNode.isInSafeMode()
        && dataNodes.stream().allMatch(node -> hasReported(node, nameNode));
  }

  private static boolean hasReported(DataNode node, NameNode nameNode) {
    DatanodeDescriptor seen =
        nameNode.getNamesystem().getBlockManager().getDatanodeManager()
            .getDatanodeByXferAddr(HOST, node.getXferPort());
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

  /** The files that are open for writing, and the clients that hold leases. Hadoop 3 only. */
  private String leases() throws ReflectiveOperationException {
    Object names = nameNodes[0].getNamesystem();
    return names.getClass().getMethod("getNumFilesUnderConstruction").invoke(names)
        + " "
        + names.getClass().getMethod("getNumActiveClients").invoke(names);
  }

  /** Runs one of Hadoop's commands, which in this JVM takes no seconds to start. */
  private String runTool(String[] words) throws Exception {
    PrintStream log = System.out;
    ByteArrayOutputStream printed = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
    System.setErr(System.out);
    try {
      Class<?> type = Class.forName(TOOLS.get(words[0]));
      Configuration own = new Configuration(conf);
      Tool tool =
          (Tool)
              (words[0].equals("ec") || words[0].equals("crypto")
                  ? type.getConstructor(Configuration.class).newInstance(own)
                  : type.getConstructor().newInstance());
      int status = ToolRunner.run(own, tool, Arrays.copyOfRange(words, 1, words.length));
      return (status == 0 ? "ok\t" : "error: ")
          + printed.toString(StandardCharsets.UTF_8).replace('\n', '\t');
    } finally {
      System.setOut(log);
      System.setErr(log);
    }
  }

  private String answer(String command) {
    String[] words = command.split(" ");
    try {
      switch (words[0]) {
        case "stop-namenode" -> stopNameNode(words.length > 1 ? Integer.parseInt(words[1]) : 0);
        case "activate" -> activate(Integer.parseInt(words[1]));
        case "set" -> conf.set(words[1], words[2]);
        case "stop-datanodes" -> stopDataNodes();
        case "start-namenode" -> {
          startNameNodes();
          awaitReady();
          if (nameNodes.length == 1) {
            // The commands' client may find its connection to the old NameNode closed, once.
            runTool(new String[] {"dfs", "-ls", "/"});
          }
        }
        case "start-datanodes" -> {
          startDataNodes();
          awaitReady();
        }
        case "fsyncs" -> {
          return Long.toString(fsyncs());
        }
        case "leases" -> {
          return leases();
        }
        case "namenodes" -> {
          return Arrays.stream(namePorts)
              .mapToObj(port -> HOST + ":" + port)
              .collect(Collectors.joining(" "));
        }
        default -> {
          return TOOLS.containsKey(words[0]) ? runTool(words) : "error: unknown: " + command;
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
    UserGroupInformation.setConfiguration(conf);
    ProxyUsers.refreshSuperUserGroupsConfiguration(conf);
    startNameNodes();
    startDataNodes();
    awaitReady();
    out.println(url());

    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      out.println(answer(line.strip()));
    }
    stopDataNodes();
    for (int i = 0; i < nameNodes.length; i++) {
      stopNameNode(i);
    }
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
