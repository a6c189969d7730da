package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var acks = map[int]kgo.Acks{-1: kgo.AllISRAcks(), 0: kgo.NoAck(), 1: kgo.LeaderAck()}

// producer is one client, and the outcome of each record that it has sent.
type producer struct {
	client    *kgo.Client
	partition int32
	pending   []chan any
	outcomes  []any
}

func openProducer(c command) (*producer, error) {
	timeout := time.Duration(c.TimeoutMs) * time.Millisecond
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(c.Topic),
		kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchCompression(codecs[c.Codec]),
		kgo.RequiredAcks(acks[c.Acks]),
		kgo.ProducerLinger(time.Duration(c.LingerMs) * time.Millisecond),
		kgo.ProducerBatchMaxBytes(c.MaxBatchBytes),
		kgo.ProduceRequestTimeout(timeout),
		kgo.RequestTimeoutOverhead(timeout / 2),
		kgo.DialTimeout(timeout),
		kgo.StopProducerOnDataLossDetected(),
	}
	if !c.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	p := &producer{outcomes: []any{}}
	if c.Partition != nil {
		p.partition = *c.Partition
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	var err error
	p.client, err = connect(c, options...)
	return p, err
}

func (p *producer) send(c command) int {
	for _, given := range c.Records {
		r := &kgo.Record{Partition: p.partition, Key: toBytes(given.Key), Value: toBytes(given.Value)}
		if given.Timestamp != nil {
			r.Timestamp = time.UnixMilli(*given.Timestamp)
		}
		for _, header := range given.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: *header[0], Value: toBytes(header[1])})
		}
		outcome := make(chan any, 1)
		p.pending = append(p.pending, outcome)
		p.client.Produce(context.Background(), r, func(r *kgo.Record, err error) {
			if err != nil {
				outcome <- errorName(err)
			} else {
				outcome <- []int64{int64(r.Partition), r.Offset}
			}
		})
	}
	p.finishAllBut(c.Window)
	return len(p.outcomes)
}

func (p *producer) close() ([]any, error) {
	defer p.client.Close()
	if err := p.client.Flush(context.Background()); err != nil {
		return nil, err
	}
	p.finishAllBut(0)
	return p.outcomes, nil
}

func (p *producer) finishAllBut(window int) {
	for len(p.pending) > window {
		p.outcomes = append(p.outcomes, <-p.pending[0])
		p.pending = p.pending[1:]
	}
}
