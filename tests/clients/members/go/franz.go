package main

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// runFranz uses the client's default assignor, which is cooperative, or else the consumer protocol.
func runFranz(ctx context.Context, o orders) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(o.brokers()...),
		kgo.ClientID(o.Name),
		kgo.ConsumerGroup(o.Group),
		kgo.ConsumeTopics(o.Topic),
		kgo.SessionTimeout(o.session()),
		kgo.HeartbeatInterval(interval),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(interval),
		kgo.FetchMaxWait(interval),
		kgo.MetadataMinAge(interval),
		kgo.RetryBackoffFn(func(int) time.Duration { return interval }),
	}
	if o.Protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		for record := range fetches.RecordsAll() {
			deliver(record.Partition, record.Offset, record.Key, record.Value)
			client.MarkCommitRecords(record)
		}
	}
	return nil
}
