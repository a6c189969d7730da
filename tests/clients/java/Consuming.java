import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A consumer without a group, on one partition. */
final class Consuming {
    private static final long LATEST = -1;
    private static final long EARLIEST = -2;

    private Consuming() {}

    static List<Object> readToEnd(JsonNode command) {
        var settings = Driver.settings(command);
        settings.put("fetch.max.bytes", command.get("max_bytes").asInt());
        settings.put("max.partition.fetch.bytes", command.get("max_bytes").asInt());
        try (var consumer = open(settings)) {
            TopicPartition partition = partition(command);
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            consumer.assign(List.of(partition));
            consumer.seek(partition, command.get("offset").asLong());
            var records = new ArrayList<Object>();
            do {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> records.add(describe(record)));
            } while (consumer.position(partition) != end);
            return records;
        }
    }

    static long offset(JsonNode command) {
        try (var consumer = open(Driver.settings(command))) {
            TopicPartition partition = partition(command);
            long timestamp = command.get("timestamp").asLong();
            if (timestamp == LATEST) {
                return consumer.endOffsets(List.of(partition)).get(partition);
            }
            if (timestamp == EARLIEST) {
                return consumer.beginningOffsets(List.of(partition)).get(partition);
            }
            var found = consumer.offsetsForTimes(Map.of(partition, timestamp)).get(partition);
            return found == null ? -1 : found.offset();
        }
    }

    static TopicPartition partition(JsonNode command) {
        return new TopicPartition(command.get("topic").asText(), command.get("partition").asInt());
    }

    private static KafkaConsumer<byte[], byte[]> open(Map<String, Object> settings) {
        settings.put("auto.offset.reset", "none");
        settings.put("fetch.max.wait.ms", 10);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static Map<String, Object> describe(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<List<String>>();
        for (Header header : record.headers()) {
            headers.add(Arrays.asList(header.key(), Driver.text(header.value())));
        }
        var description = new HashMap<String, Object>();
        description.put("offset", record.offset());
        description.put("key", Driver.text(record.key()));
        description.put("value", Driver.text(record.value()));
        description.put("headers", headers);
        description.put("timestamp", record.timestamp());
        description.put("append_time", record.timestampType() == TimestampType.LOG_APPEND_TIME);
        return description;
    }
}
