// A member of a consumer group in KafkaJS, as ../__init__.py describes.
const { once } = require("node:events");
const { Kafka, logLevel } = require("kafkajs");

async function main() {
  const orders = JSON.parse(process.argv[2]);
  // KafkaJS looks for another coordinator only when its retries have run out, and it restarts itself.
  const retry = { initialRetryTime: 50, maxRetryTime: 200 };
  const kafka = new Kafka({
    brokers: orders.address.split(","),
    clientId: orders.name,
    retry,
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
  const consumer = kafka.consumer({
    groupId: orders.group,
    sessionTimeout: orders.session_ms,
    heartbeatInterval: 200,
    maxWaitTimeInMs: 200,
    retry,
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [orders.topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message: { offset, key, value } }) =>
      console.log(JSON.stringify([partition, Number(offset), key && key.toString(), value && value.toString()])),
  });
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
  process.exit();
}

main();
