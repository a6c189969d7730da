import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.common.protocol.Errors;

/** Kafka's Java client, driven by lines of JSON. The commands are described in ../driver.py. */
public final class Driver {
    private final ObjectMapper json = new ObjectMapper();
    private Producing producer;
    private Tailing tail;

    private Driver() {}

    public static void main(String[] arguments) throws IOException {
        new Driver().serve();
    }

    private void serve() throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Map<String, Object> reply;
            try {
                reply = Collections.singletonMap("result", execute(json.readTree(line)));
            } catch (ExecutionException | InterruptedException | RuntimeException error) {
                reply = Map.of("error", errorName(error));
            }
            System.out.writeBytes(json.writeValueAsBytes(reply));
            System.out.println();
        }
    }

    private Object execute(JsonNode command) throws ExecutionException, InterruptedException {
        return switch (command.get("do").asText()) {
            case "open" -> {
                producer = new Producing(command);
                yield null;
            }
            case "send" -> producer.send(command);
            case "close" -> producer.close();
            case "tail" -> {
                tail = new Tailing(command);
                yield null;
            }
            case "tailed" -> tail.take();
            case "end_tail" -> tail.end();
            case "consume" -> Consuming.readToEnd(command);
            case "offset" -> Consuming.offset(command);
            default -> Administering.execute(command);
        };
    }

    /** The settings that every client starts from. */
    static Map<String, Object> settings(JsonNode command) {
        var settings = new HashMap<String, Object>();
        settings.put("bootstrap.servers", command.get("address").asText());
        settings.put("reconnect.backoff.max.ms", 100);
        settings.put("retry.backoff.ms", 20);
        settings.put("retry.backoff.max.ms", 100);
        if (command.has("timeout_ms")) {
            int timeoutMs = command.get("timeout_ms").asInt();
            settings.put("request.timeout.ms", timeoutMs);
            settings.put("socket.connection.setup.timeout.ms", timeoutMs);
            settings.put("socket.connection.setup.timeout.max.ms", timeoutMs);
        }
        return settings;
    }

    /** The protocol's name for an error, or the exception's own text where the protocol has none. */
    static String errorName(Throwable error) {
        if (error instanceof OffsetOutOfRangeException) {
            return Errors.OFFSET_OUT_OF_RANGE.name();
        }
        Errors known = Errors.forException(error);
        return known == Errors.UNKNOWN_SERVER_ERROR ? error.toString() : known.name();
    }

    static byte[] bytes(String text) {
        return text == null ? null : text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
