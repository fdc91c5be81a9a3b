import io.airlift.compress.lzo.LzoCodec;
import io.airlift.compress.lzo.LzopCodec;
import io.airlift.compress.zstd.ZstdCodec;
import java.io.BufferedOutputStream;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.mapred.FileSplit;
import org.apache.hadoop.mapred.LineRecordReader;
import org.apache.hadoop.mapred.RecordReader;
import org.apache.hadoop.mapred.SequenceFileRecordReader;

/**
 * Reads files with Hadoop's and Avro's own code. Usage: Reader FROM_URI TO_DIR.
 *
 * <p>Each folder in FROM_URI becomes a file in TO_DIR. A stream gives its bytes, a SequenceFile "class key value" and a
 * line feed for each record, Flume's Avro events "{headers} body", and other Avro records their JSON.
 */
public final class Reader {
  private static final int SPLIT_BYTES = 150_000;
  private static final byte[] LINE_FEED = {'\n'};

  /** Hadoop's classes for these need native libraries that Maven does not have, so aircompressor's stand in. */
  private static final Map<String, Class<?>> STAND_INS = Map.of(
      "com.hadoop.compression.lzo.LzoCodec", LzoCodec.class,
      "org.apache.hadoop.io.compress.ZStandardCodec", ZstdCodec.class);

  private static final Configuration CONF = new Configuration() {
    @Override
    public Class<?> getClassByName(String name) throws ClassNotFoundException {
      return STAND_INS.containsKey(name) ? STAND_INS.get(name) : super.getClassByName(name);
    }
  };

  public static void main(String[] arguments) throws IOException {
    CONF.setClassLoader(Reader.class.getClassLoader());
    CONF.setStrings("io.compression.codecs",
        LzoCodec.class.getName(), LzopCodec.class.getName(), ZstdCodec.class.getName());
    FileSystem fs = new Path(arguments[0]).getFileSystem(CONF);
    for (FileStatus folder : fs.listStatus(new Path(arguments[0]))) {
      FileStatus[] files = fs.listStatus(folder.getPath(), path -> !path.getName().matches("_.*|.*\\.index"));
      Arrays.sort(files);
      String target = arguments[1] + "/" + folder.getPath().getName();
      try (OutputStream out = new BufferedOutputStream(new FileOutputStream(target))) {
        for (FileStatus file : files) {
          try {
            out.write(read(fs, file));
          } catch (IOException | RuntimeException error) {
            throw new IOException("cannot read " + file.getPath(), error);
          }
        }
      }
    }
  }

  private static byte[] read(FileSystem fs, FileStatus file) throws IOException {
    Path path = file.getPath();
    try (InputStream in = fs.open(path)) {
      if (Arrays.equals(in.readNBytes(3), utf8("SEQ"))) {
        return inSplits(file, true, split -> new SequenceFileRecordReader<>(CONF, split));
      }
    }
    CompressionCodec codec = new CompressionCodecFactory(CONF).getCodec(path);
    byte[] bytes;
    try (InputStream in = codec == null ? fs.open(path) : codec.createInputStream(fs.open(path))) {
      bytes = in.readAllBytes();
    }
    if (path.getName().endsWith(".bz2")
        && !Arrays.equals(bytes, inSplits(file, false, split -> new LineRecordReader(CONF, split, LINE_FEED)))) {
      throw new IOException("its splits differ from the whole");
    }
    return Arrays.equals(Arrays.copyOf(bytes, 4), utf8("Obj\1")) ? avro(bytes) : bytes;
  }

  private interface Opener {
    RecordReader<?, ?> open(FileSplit split) throws IOException;
  }

  /** As a job reads it: each task from the first marker in its own range of bytes. */
  private static byte[] inSplits(FileStatus file, boolean hasKeys, Opener opener) throws IOException {
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    for (long start = 0; start < file.getLen(); start += SPLIT_BYTES) {
      long length = Math.min(SPLIT_BYTES, file.getLen() - start);
      try (RecordReader<?, ?> records = opener.open(new FileSplit(file.getPath(), start, length, new String[0]))) {
        copy(records, hasKeys, out);
      }
    }
    return out.toByteArray();
  }

  private static <K, V> void copy(RecordReader<K, V> records, boolean hasKeys, OutputStream out) throws IOException {
    K key = records.createKey();
    V value = records.createValue();
    while (records.next(key, value)) {
      out.write(utf8(hasKeys ? value.getClass().getSimpleName() + " " + key + " " : ""));
      out.write(((BinaryComparable) value).getBytes(), 0, ((BinaryComparable) value).getLength());
      out.write(LINE_FEED);
    }
  }

  private static byte[] avro(byte[] file) throws IOException {
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    InputStream in = new ByteArrayInputStream(file);
    try (DataFileStream<GenericRecord> records = new DataFileStream<>(in, new GenericDatumReader<>())) {
      for (GenericRecord record : records) {
        if (record.getSchema().getFullName().equals("Event")) {
          ByteBuffer body = (ByteBuffer) record.get("body");
          out.write(utf8(record.get("headers") + " "));
          out.write(body.array(), body.position(), body.remaining());
        } else {
          out.write(utf8(record.toString()));
        }
        out.write(LINE_FEED);
      }
    }
    return out.toByteArray();
  }

  private static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }
}
