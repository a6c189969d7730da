import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** Calls of the Admin client. Each uses a new client, so no answer comes from a client's cache. */
final class Administering {
    private Administering() {}

    static Object execute(JsonNode command) throws ExecutionException, InterruptedException {
        try (Admin admin = Admin.create(Driver.settings(command))) {
            return call(admin, command).get();
        }
    }

    private static KafkaFuture<?> call(Admin admin, JsonNode command) {
        String topic = command.path("topic").asText();
        return switch (command.get("do").asText()) {
            case "create_topic" -> admin.createTopics(List.of(newTopic(command))).all();
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all();
            case "list_topics" -> admin.listTopics().names();
            case "describe_topic" ->
                admin.describeTopics(List.of(topic)).topicNameValues().get(topic).thenApply(Administering::describe);
            case "create_partitions" ->
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(command.get("count").asInt()))).all();
            case "delete_records" -> deleteRecords(admin, command);
            case "max_timestamp" -> maxTimestamp(admin, command);
            case "describe_configs" -> describeConfigs(admin, resource(command));
            case "alter_configs" -> admin.incrementalAlterConfigs(Map.of(resource(command), changes(command))).all();
            case "describe_brokers" ->
                admin.describeCluster().nodes().thenApply(nodes -> nodes.stream().map(Administering::describe).toList());
            case "describe_group" -> describeGroup(admin, command.get("group").asText());
            case "committed_offsets" -> committedOffsets(admin, command.get("group").asText());
            default -> throw new IllegalArgumentException("unknown command: " + command);
        };
    }

    private static NewTopic newTopic(JsonNode command) {
        var configs = new HashMap<String, String>();
        command.get("configs").properties().forEach(entry -> configs.put(entry.getKey(), entry.getValue().asText()));
        Optional<Integer> partitions = number(command.get("partitions")).map(Number::intValue);
        Optional<Short> replicas = number(command.get("replicas")).map(Number::shortValue);
        return new NewTopic(command.get("topic").asText(), partitions, replicas).configs(configs);
    }

    private static Optional<Number> number(JsonNode node) {
        return Optional.ofNullable(node.numberValue());
    }

    private static KafkaFuture<Long> deleteRecords(Admin admin, JsonNode command) {
        var partition = Consuming.partition(command);
        var before = RecordsToDelete.beforeOffset(command.get("offset").asLong());
        var result = admin.deleteRecords(Map.of(partition, before));
        return result.lowWatermarks().get(partition).thenApply(deleted -> deleted.lowWatermark());
    }

    private static KafkaFuture<List<Long>> maxTimestamp(Admin admin, JsonNode command) {
        var partition = Consuming.partition(command);
        var result = admin.listOffsets(Map.of(partition, OffsetSpec.maxTimestamp()));
        return result.partitionResult(partition).thenApply(found -> List.of(found.offset(), found.timestamp()));
    }

    private static KafkaFuture<Map<String, Object>> describeGroup(Admin admin, String group) {
        return admin.describeConsumerGroups(List.of(group)).describedGroups().get(group).thenApply(found -> {
            var members = found.members().stream().map(member -> List.of(
                member.clientId(),
                member.assignment().topicPartitions().stream().map(TopicPartition::partition).toList()));
            return Map.of(
                "type", found.type().toString(),
                "state", found.groupState().toString(),
                "coordinator", found.coordinator().id(),
                "members", members.toList());
        });
    }

    private static KafkaFuture<Map<String, Long>> committedOffsets(Admin admin, String group) {
        return admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().thenApply(found -> {
            var offsets = new HashMap<String, Long>();
            found.forEach((partition, committed) -> offsets.put(partition.toString(), committed.offset()));
            return offsets;
        });
    }

    private static ConfigResource resource(JsonNode command) {
        var type = ConfigResource.Type.valueOf(command.get("type").asText());
        return new ConfigResource(type, command.get("name").asText());
    }

    private static KafkaFuture<Map<String, Object>> describeConfigs(Admin admin, ConfigResource resource) {
        return admin.describeConfigs(List.of(resource)).values().get(resource).thenApply(config -> {
            var entries = new HashMap<String, Object>();
            for (ConfigEntry entry : config.entries()) {
                entries.put(entry.name(), new String[] {entry.value(), entry.source().name()});
            }
            return entries;
        });
    }

    private static List<AlterConfigOp> changes(JsonNode command) {
        var changes = new ArrayList<AlterConfigOp>();
        for (JsonNode change : command.get("changes")) {
            var entry = new ConfigEntry(change.get(1).asText(), change.get(2).textValue());
            changes.add(new AlterConfigOp(entry, AlterConfigOp.OpType.valueOf(change.get(0).asText())));
        }
        return changes;
    }

    private static Map<String, Object> describe(TopicDescription topic) {
        var partitions = topic.partitions().stream().map(partition -> Map.of(
            "leader", partition.leader().id(),
            "replicas", partition.replicas().stream().map(Node::id).toList(),
            "isr", partition.isr().stream().map(Node::id).toList()));
        return Map.of("id", topic.topicId().toString(), "partitions", partitions.toList());
    }

    private static String describe(Node node) {
        return node.id() + "@" + node.host() + ":" + node.port();
    }
}
