import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** One producer, and the outcome of each record that it has sent. */
final class Producing {
    private final KafkaProducer<byte[], byte[]> producer;
    private final String topic;
    private final Integer partition;
    private final List<Future<RecordMetadata>> sent = new ArrayList<>();
    private final List<Object> outcomes = new ArrayList<>();

    Producing(JsonNode command) {
        var settings = Driver.settings(command);
        settings.put("compression.type", command.get("codec").asText());
        settings.put("acks", command.get("acks").asText());
        settings.put("enable.idempotence", command.get("idempotent").asBoolean());
        settings.put("linger.ms", command.get("linger_ms").asInt());
        settings.put("max.request.size", command.get("max_batch_bytes").asInt());
        settings.put("delivery.timeout.ms", Integer.MAX_VALUE);
        if (!command.get("idempotent").asBoolean()) {
            settings.put("max.in.flight.requests.per.connection", 1);
        }
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        topic = command.get("topic").asText();
        partition = command.get("partition").isNull() ? null : command.get("partition").asInt();
    }

    int send(JsonNode command) throws InterruptedException {
        for (JsonNode given : command.get("records")) {
            Long timestamp = given.get("timestamp").isNull() ? null : given.get("timestamp").asLong();
            byte[] key = Driver.bytes(given.get("key").textValue());
            byte[] value = Driver.bytes(given.get("value").textValue());
            var record = new ProducerRecord<>(topic, partition, timestamp, key, value);
            for (JsonNode header : given.get("headers")) {
                record.headers().add(header.get(0).asText(), Driver.bytes(header.get(1).textValue()));
            }
            sent.add(producer.send(record));
        }
        finish(sent.size() - command.get("window").asInt());
        return outcomes.size();
    }

    List<Object> close() throws InterruptedException {
        producer.close();
        finish(sent.size());
        return outcomes;
    }

    private void finish(int count) throws InterruptedException {
        while (outcomes.size() < count) {
            try {
                RecordMetadata written = sent.get(outcomes.size()).get();
                outcomes.add(List.<Number>of(written.partition(), written.offset()));
            } catch (ExecutionException error) {
                outcomes.add(Driver.errorName(error));
            }
        }
    }
}
