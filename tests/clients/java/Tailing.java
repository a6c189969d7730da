import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A consumer without a group that follows every partition of a topic from offset 0, on a thread of its own. */
final class Tailing {
    private final BlockingQueue<Object> seen = new LinkedBlockingQueue<>();
    private final CompletableFuture<Void> following;
    private volatile boolean isEnding;

    Tailing(JsonNode command) {
        following = CompletableFuture.runAsync(() -> follow(command), task -> new Thread(task).start());
    }

    private void follow(JsonNode command) {
        var settings = Driver.settings(command);
        settings.put("auto.offset.reset", "none");
        settings.put("client.rack", command.get("rack").asText());
        String topic = command.get("topic").asText();
        var partitions = IntStream.range(0, command.get("partitions").asInt())
            .mapToObj(number -> new TopicPartition(topic, number))
            .toList();
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        try (consumer) {
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, 0));
            while (!isEnding) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    String key = Driver.text(record.key());
                    seen.add(List.<Object>of(record.partition(), record.offset(), key, record.value().length));
                }
            }
        }
    }

    List<Object> take() {
        following.getNow(null); // Throws what ended the consumer, if anything has.
        var taken = new ArrayList<Object>();
        seen.drainTo(taken);
        return taken;
    }

    Object end() {
        isEnding = true;
        return null;
    }
}
