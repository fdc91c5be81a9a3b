import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.Time;

/** A broker and its controller, with a client beside them that is driven from stdin; kafka.sh has the usage. */
public final class Broker {
  private static final String HOST = "127.0.0.1";
  private static final String PASSWORD = "changeit";
  private static final List<String> SCRAM = List.of("SCRAM-SHA-256", "SCRAM-SHA-512");
  /** Each listener's name and protocol, in the order of their ports. */
  private static final List<String> LISTENERS =
      List.of(
          "PLAINTEXT:PLAINTEXT",
          "CONTROLLER:PLAINTEXT",
          "SSL:SSL",
          "MUTUAL:SSL",
          "SASL_PLAINTEXT:SASL_PLAINTEXT",
          "SASL_SSL:SASL_SSL");

  private final Properties settings = new Properties();
  private final Path dir;
  private final int port;

  private Broker(List<String> args) {
    dir = Path.of(args.get(0)).toAbsolutePath();
    port = Integer.parseInt(args.get(1));
    boolean secure = args.contains("--secure");
    listen(LISTENERS.subList(0, secure ? LISTENERS.size() : 2));
    if (secure) {
      secure();
    }
    set("process.roles", "broker,controller");
    set("node.id", 1);
    set("controller.listener.names", "CONTROLLER");
    set("controller.quorum.voters", "1@" + HOST + ":" + (port + 1));
    set("log.dirs", dir.resolve("logs"));
    for (String topic : List.of("offsets.topic", "transaction.state.log")) {
      set(topic + ".replication.factor", 1);
      set(topic + ".num.partitions", 1);
    }
    set("transaction.state.log.min.isr", 1);
    // Small, and with short waits, so that restarts and rebalances take seconds.
    set("num.network.threads", 1);
    set("num.io.threads", 2);
    set("background.threads", 2);
    set("log.cleaner.dedupe.buffer.size", 2 << 20);
    set("log.cleaner.backoff.ms", 500);
    set("log.index.size.max.bytes", 1 << 20);
    set("group.initial.rebalance.delay.ms", 0);
    set("group.min.session.timeout.ms", 500);
    set("group.consumer.min.heartbeat.interval.ms", 200);
    set("group.consumer.heartbeat.interval.ms", 200);
    set("broker.heartbeat.interval.ms", 250);
    set("broker.session.timeout.ms", 3000);
    settings.putAll(Client.pairs(args));
  }

  private void set(String key, Object value) {
    settings.setProperty(key, value.toString());
  }

  private void listen(List<String> listeners) {
    List<String> addresses = new ArrayList<>();
    for (String listener : listeners) {
      addresses.add(listener.split(":")[0] + "://" + HOST + ":" + (port + addresses.size()));
    }
    set("listeners", String.join(",", addresses));
    set("listener.security.protocol.map", String.join(",", listeners));
  }

  private void secure() {
    for (String[] store : new String[][] {{"keystore", "broker.p12"}, {"truststore", "trust.p12"}}) {
      set("ssl." + store[0] + ".location", dir.resolve(store[1]));
      set("ssl." + store[0] + ".type", "PKCS12");
      set("ssl." + store[0] + ".password", PASSWORD);
    }
    set("listener.name.mutual.ssl.client.auth", "required");
    set("sasl.enabled.mechanisms", "PLAIN," + String.join(",", SCRAM));
    String modules = "org.apache.kafka.common.security.";
    for (String listener : List.of("listener.name.sasl_plaintext.", "listener.name.sasl_ssl.")) {
      set(
          listener + "plain.sasl.jaas.config",
          modules + "plain.PlainLoginModule required user_flume=\"" + PASSWORD + "\";");
      for (String mechanism : SCRAM) {
        set(listener + mechanism.toLowerCase() + ".sasl.jaas.config", modules + "scram.ScramLoginModule required;");
      }
    }
  }

  private void format() throws IOException {
    Path file = dir.resolve("server.properties");
    try (Writer out = Files.newBufferedWriter(file)) {
      settings.store(out, null);
    }
    List<String> words = new ArrayList<>(List.of("format", "-c", file.toString(), "--cluster-id=" + Uuid.randomUuid()));
    for (String mechanism : SCRAM) {
      words.addAll(List.of("--add-scram", mechanism + "=[name=flume,password=" + PASSWORD + "]"));
    }
    if (StorageTool.execute(words.toArray(String[]::new), new PrintStream(OutputStream.nullOutputStream())) != 0) {
      throw new IOException("cannot format " + dir);
    }
  }

  private void serve() throws Exception {
    if (!Files.exists(dir.resolve("logs/meta.properties"))) {
      format();
    }
    new KafkaRaftServer(KafkaConfig.fromProps(settings, false), Time.SYSTEM).startup();
    Client client = new Client(HOST + ":" + port);
    System.out.println("ready");
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = commands.readLine()) != null; ) {
      try {
        // Tabs part the words where one has blanks, as a JAAS line does.
        System.out.println("ok " + client.run(List.of(line.split(line.contains("\t") ? "\t" : " "))));
      } catch (Exception failure) {
        System.out.println("error: " + failure.toString().replace('\n', ' '));
      }
    }
  }

  public static void main(String[] args) {
    try {
      new Broker(List.of(args)).serve();
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Runtime.getRuntime().halt(0);
  }
}
