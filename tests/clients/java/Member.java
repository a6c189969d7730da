import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a consumer group, as ../members/__init__.py describes. */
public final class Member {
    private Member() {}

    public static void main(String[] arguments) throws IOException {
        var json = new ObjectMapper();
        JsonNode orders = json.readTree(arguments[0]);
        var input = new Thread(Member::awaitEndOfInput);
        input.setDaemon(true);
        input.start();
        try (var consumer = new KafkaConsumer<>(settings(orders), new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(orders.get("topic").asText()));
            while (input.isAlive()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var fields = Arrays.asList(record.partition(), record.offset(), record.key(), record.value());
                    System.out.println(json.writeValueAsString(fields));
                }
            }
        }
    }

    /** An automatic commit covers only what earlier polls returned. */
    private static Map<String, Object> settings(JsonNode orders) {
        var settings = Driver.settings(orders);
        settings.put("group.id", orders.get("group").asText());
        settings.put("client.id", orders.get("name").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", 200);
        String protocol = orders.get("protocol").asText();
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", protocol);
        } else {
            Class<?> assignor = protocol.equals("eager") ? RangeAssignor.class : CooperativeStickyAssignor.class;
            settings.put("partition.assignment.strategy", assignor.getName());
            settings.put("session.timeout.ms", orders.get("session_ms").asInt());
            settings.put("heartbeat.interval.ms", 200);
        }
        return settings;
    }

    private static void awaitEndOfInput() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
