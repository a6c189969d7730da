package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
)

// runSarama uses the client's default assignor, which is eager.
func runSarama(ctx context.Context, o orders) error {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	config := sarama.NewConfig()
	config.ClientID = o.Name
	config.Consumer.Group.Session.Timeout = o.session()
	config.Consumer.Group.Heartbeat.Interval = interval
	config.Consumer.Group.Rebalance.Retry.Backoff = interval
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = interval
	config.Consumer.Retry.Backoff = interval
	group, err := sarama.NewConsumerGroup(o.brokers(), o.Group, config)
	if err != nil {
		return err
	}
	// Each call lasts for one generation, or until the coordinator is lost.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{o.Topic}, printer{}); err != nil {
			log.Print(err)
			time.Sleep(interval)
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error { return nil }

func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		deliver(message.Partition, message.Offset, message.Key, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}
