import java.io.File;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import org.apache.avro.Protocol;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.ipc.generic.GenericRequestor;
import org.apache.avro.ipc.generic.GenericResponder;
import org.apache.avro.ipc.netty.NettyServer;
import org.apache.avro.ipc.netty.NettyTransceiver;
import org.apache.flume.source.avro.AvroSourceProtocol;

/**
 * Java's Avro RPC with Flume's protocol in the namespace of Flume 2.0.
 *
 * <p>usage: PORT FILE. It sends an event to PORT, serves on a port that it names on standard error, and appends the
 * bodies that it is sent to FILE.
 */
class Peer {
  static final Protocol PROTOCOL =
      Protocol.parse(
          AvroSourceProtocol.PROTOCOL.toString().replace("org.apache.flume.source.avro", "org.apache.flume.avro"));

  public static void main(String[] arguments) throws Exception {
    var event = new GenericData.Record(PROTOCOL.getType("org.apache.flume.avro.AvroFlumeEvent"));
    event.put("headers", Map.of("k", "v"));
    event.put("body", StandardCharsets.UTF_8.encode("from 2.0"));
    var call = new GenericData.Record(PROTOCOL.getMessages().get("append").getRequest());
    call.put("event", event);
    var link = new NettyTransceiver(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    System.err.println("answered " + new GenericRequestor(PROTOCOL, link).request("append", call));

    var responder =
        new GenericResponder(PROTOCOL) {
          @Override
          public Object respond(Protocol.Message message, Object request) throws Exception {
            for (Object each : (List<?>) ((GenericRecord) request).get("events")) {
              var line = StandardCharsets.UTF_8.decode((ByteBuffer) ((GenericRecord) each).get("body")) + "\n";
              Files.writeString(new File(arguments[1]).toPath(), line, StandardOpenOption.APPEND);
            }
            return new GenericData.EnumSymbol(message.getResponse(), "OK");
          }
        };
    System.err.println("serving " + new NettyServer(responder, new InetSocketAddress("127.0.0.1", 0)).getPort() + ".");
  }
}
