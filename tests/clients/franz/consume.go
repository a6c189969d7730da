package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const latest = -1

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func readToEnd(c command) ([]record, error) {
	end, err := listOffset(c, latest)
	if err != nil {
		return nil, err
	}
	start := map[string]map[int32]kgo.Offset{c.Topic: {*c.Partition: kgo.NewOffset().At(c.Offset)}}
	client, err := connect(c,
		kgo.ConsumePartitions(start),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(c.MaxBytes),
		kgo.FetchMaxPartitionBytes(c.MaxBytes),
		kgo.FetchMaxWait(10*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	records := []record{}
	for next := c.Offset; next != end; {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for r := range fetches.RecordsAll() {
			records = append(records, describe(r))
			next = r.Offset + 1
		}
	}
	return records, nil
}

func describe(r *kgo.Record) record {
	headers := [][2]*string{}
	for _, header := range r.Headers {
		headers = append(headers, [2]*string{&header.Key, toText(header.Value)})
	}
	timestamp := r.Timestamp.UnixMilli()
	return record{
		Key:        toText(r.Key),
		Value:      toText(r.Value),
		Headers:    headers,
		Timestamp:  &timestamp,
		Offset:     r.Offset,
		AppendTime: r.Attrs.TimestampType() == 1,
		Codec:      codecNames[r.Attrs.CompressionType()],
	}
}

func listOffset(c command, timestamp int64) (int64, error) {
	client, err := connect(c)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = *c.Partition, timestamp
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: c.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
	}
	response, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return 0, err
	}
	found := response.Topics[0].Partitions[0]
	return found.Offset, kerr.ErrorForCode(found.ErrorCode)
}
