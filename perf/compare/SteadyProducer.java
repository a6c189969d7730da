import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's Java producer under a light, even load: SteadyProducer TOPIC KEY=VALUE...
 *
 * <p>It prints a line once it has settled, and sends until its input ends. When all is acknowledged it prints the
 * longest wait since that line, in nanoseconds. A send that fails ends it with status 1.
 */
public final class SteadyProducer {
    private static final long INTERVAL_NANOS = 5_000_000;
    private static final int SETTLING_RECORDS = 100;
    private static final byte[] VALUE = new byte[100];

    private final KafkaProducer<byte[], byte[]> producer;
    private final String topic;
    private final int partitions;
    private final AtomicLong longestWaitNanos = new AtomicLong();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private volatile boolean isEnding;

    private SteadyProducer(KafkaProducer<byte[], byte[]> producer, String topic) {
        this.producer = producer;
        this.topic = topic;
        partitions = producer.partitionsFor(topic).size();
    }

    public static void main(String[] arguments) throws ExecutionException {
        Map<String, Object> settings = new HashMap<>();
        for (int index = 1; index < arguments.length; index++) {
            String[] pair = arguments[index].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            new SteadyProducer(producer, arguments[0]).run();
        }
    }

    private void run() throws ExecutionException {
        var listener = new Thread(this::awaitEnd);
        listener.setDaemon(true);
        listener.start();
        send(SETTLING_RECORDS);
        longestWaitNanos.set(0);
        System.out.println("steady");
        send(Long.MAX_VALUE);
        System.out.println(longestWaitNanos.get());
    }

    private void awaitEnd() {
        try {
            System.in.read();
        } catch (IOException error) {
            failure.set(error);
        }
        isEnding = true;
    }

    /** Takes the partitions in turn. A wait counts from when the record was due, so a send that blocks counts too. */
    private void send(long records) throws ExecutionException {
        long start = System.nanoTime();
        for (long number = 0; number < records && !isEnding; number++) {
            long due = start + number * INTERVAL_NANOS;
            while (System.nanoTime() - due < 0) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            producer.send(new ProducerRecord<>(topic, (int) (number % partitions), null, VALUE), (written, error) -> {
                longestWaitNanos.accumulateAndGet(System.nanoTime() - due, Math::max);
                failure.compareAndSet(null, error);
            });
        }
        producer.flush();
        if (failure.get() != null) {
            throw new ExecutionException("a send failed", failure.get());
        }
    }
}
