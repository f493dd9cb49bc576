import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: BROKER FILE TOPIC CODEC... Sends the file's lines once in each codec, with keys and headers. */
public class Produce {
    public static void main(String[] args) throws Exception {
        for (int codec = 3; codec < args.length; codec++) {
            Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0], "compression.type", args[codec], "batch.size", 100000, "linger.ms", 200);
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                for (String line : Files.readAllLines(Path.of(args[1]))) {
                    var record = new ProducerRecord<>(args[2], args[codec], line);
                    record.headers().add("codec", args[codec].getBytes());
                    producer.send(record);
                }
            }
        }
    }
}
