import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.toMap;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.GroupIdNotFoundException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Java's admin client, producer and consumer, one command at a time.
 *
 * <p>A file of records has, for each: partition (int), offset (long), timestamp (long), key, value, the number of
 * headers (int), and each one's name and value. Bytes follow their length (int). -1 stands for none. Pairs after a
 * command are the topic's or the client's settings. Lists of offsets are in the order of the partitions.
 */
final class Client {
  private final String address;
  private final Admin admin;

  Client(String address) {
    this.address = address;
    admin = Admin.create(settings(List.of()));
  }

  static Map<String, String> pairs(List<String> words) {
    return words.stream()
        .map(word -> word.split("=", 2))
        .filter(pair -> pair.length == 2)
        .collect(toMap(pair -> pair[0], pair -> pair[1], (earlier, later) -> later));
  }

  private Map<String, Object> settings(List<String> words) {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", address);
    settings.put("retry.backoff.ms", "20");
    settings.put("enable.metrics.push", "false");
    settings.putAll(pairs(words));
    return settings;
  }

  String run(List<String> words) throws Exception {
    String name = words.get(1);
    List<String> rest = words.subList(2, words.size());
    switch (words.get(0)) {
      case "create" -> {
        NewTopic topic = new NewTopic(name, Integer.parseInt(rest.get(0)), (short) 1).configs(pairs(rest));
        admin.createTopics(List.of(topic)).all().get();
        awaitPartitions(name, topic.numPartitions());
      }
      case "grow" -> {
        int count = Integer.parseInt(rest.get(0));
        admin.createPartitions(Map.of(name, NewPartitions.increaseTo(count))).all().get();
        awaitPartitions(name, count);
      }
      case "delete" -> {
        admin.deleteTopics(List.of(name)).all().get();
        await(() -> !admin.listTopics().names().get().contains(name));
      }
      case "trim" -> {
        TopicPartition partition = new TopicPartition(name, Integer.parseInt(rest.get(0)));
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(Long.parseLong(rest.get(1))))).all().get();
      }
      case "produce" -> produce(name, rest);
      case "consume" -> consume(name, rest);
      case "ends" -> {
        return ends(name).stream().map(String::valueOf).collect(joining(" "));
      }
      case "offsets" -> {
        var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
        return partitions(rest.get(0)).stream()
            .map(offsets::get)
            .map(committed -> committed == null ? "-1" : String.valueOf(committed.offset()))
            .collect(joining(" "));
      }
      case "reset" -> {
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        for (String offset : rest.subList(1, rest.size())) {
          offsets.put(new TopicPartition(rest.get(0), offsets.size()), new OffsetAndMetadata(Long.parseLong(offset)));
        }
        admin.alterConsumerGroupOffsets(name, offsets).all().get();
      }
      case "forget" -> admin.deleteConsumerGroups(List.of(name)).all().get();
      case "members" -> {
        return members(name);
      }
      default -> throw new IllegalArgumentException("unknown command: " + words.get(0));
    }
    return "";
  }

  /** The broker hears of a change a moment after its controller has answered. */
  private static void await(Callable<Boolean> condition) throws Exception {
    for (int tries = 0; tries < 6000; tries++, Thread.sleep(10)) {
      try {
        if (condition.call()) {
          return;
        }
      } catch (ExecutionException failure) {
        if (!(failure.getCause() instanceof RetriableException)) {
          throw failure;
        }
      }
    }
    throw new IllegalStateException("the broker never showed the change");
  }

  private void awaitPartitions(String topic, int count) throws Exception {
    await(() -> ends(topic).size() == count);
  }

  private List<TopicPartition> partitions(String topic) throws Exception {
    int count = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size();
    return IntStream.range(0, count).mapToObj(number -> new TopicPartition(topic, number)).toList();
  }

  private List<Long> ends(String topic) throws Exception {
    List<TopicPartition> partitions = partitions(topic);
    var ends = admin.listOffsets(partitions.stream().collect(toMap(p -> p, p -> OffsetSpec.latest()))).all().get();
    return partitions.stream().map(partition -> ends.get(partition).offset()).toList();
  }

  /** How many partitions each member has. */
  private String members(String group) throws Exception {
    try {
      return admin.describeConsumerGroups(List.of(group)).all().get().get(group).members().stream()
          .map(member -> String.valueOf(member.assignment().topicPartitions().size()))
          .collect(joining(" "));
    } catch (ExecutionException failure) {
      if (failure.getCause() instanceof GroupIdNotFoundException) {
        return "";
      }
      throw failure;
    }
  }

  /** With a transactional.id, the file is one transaction, which "abort" takes back. */
  private void produce(String topic, List<String> words) throws Exception {
    Map<String, Object> settings = settings(words);
    boolean transactional = settings.containsKey("transactional.id");
    try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        var in = new DataInputStream(new BufferedInputStream(new FileInputStream(words.get(0))))) {
      if (transactional) {
        producer.initTransactions();
        producer.beginTransaction();
      }
      List<Future<?>> sent = new ArrayList<>();
      while (in.available() > 0) {
        sent.add(producer.send(readRecord(in, topic)));
      }
      producer.flush();
      for (Future<?> answer : sent) {
        answer.get();
      }
      if (words.contains("abort")) {
        producer.abortTransaction();
      } else if (transactional) {
        producer.commitTransaction();
      }
    }
  }

  /** Reads all that the topic has now, outside any group. */
  private void consume(String topic, List<String> words) throws Exception {
    Map<String, Object> settings = settings(words);
    settings.putIfAbsent("fetch.max.wait.ms", "10");
    try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var out = new DataOutputStream(new BufferedOutputStream(new FileOutputStream(words.get(0))))) {
      List<TopicPartition> partitions = partitions(topic);
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
          writeRecord(out, record);
        }
      }
    }
  }

  private static ProducerRecord<byte[], byte[]> readRecord(DataInputStream in, String topic) throws IOException {
    int partition = in.readInt();
    in.readLong();
    long time = in.readLong();
    var record =
        new ProducerRecord<>(topic, partition < 0 ? null : partition, time < 0 ? null : time, read(in), read(in));
    for (int count = in.readInt(); count > 0; count--) {
      record.headers().add(new String(read(in), StandardCharsets.UTF_8), read(in));
    }
    return record;
  }

  private static void writeRecord(DataOutputStream out, ConsumerRecord<byte[], byte[]> record) throws IOException {
    out.writeInt(record.partition());
    out.writeLong(record.offset());
    out.writeLong(record.timestamp());
    write(out, record.key());
    write(out, record.value());
    Header[] headers = record.headers().toArray();
    out.writeInt(headers.length);
    for (Header header : headers) {
      write(out, header.key().getBytes(StandardCharsets.UTF_8));
      write(out, header.value());
    }
  }

  private static byte[] read(DataInputStream in) throws IOException {
    int length = in.readInt();
    return length < 0 ? null : in.readNBytes(length);
  }

  private static void write(DataOutputStream out, byte[] bytes) throws IOException {
    out.writeInt(bytes == null ? -1 : bytes.length);
    out.write(bytes == null ? new byte[0] : bytes);
  }
}
