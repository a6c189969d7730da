// Command franz is the franz-go client, driven by lines of JSON. The commands are described in ../driver.py.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type command struct {
	Do            string   `json:"do"`
	Address       string   `json:"address"`
	Topic         string   `json:"topic"`
	Partition     *int32   `json:"partition"`
	Codec         string   `json:"codec"`
	Acks          int      `json:"acks"`
	Idempotent    bool     `json:"idempotent"`
	LingerMs      int      `json:"linger_ms"`
	MaxBatchBytes int32    `json:"max_batch_bytes"`
	TimeoutMs     int      `json:"timeout_ms"`
	Records       []record `json:"records"`
	Window        int      `json:"window"`
	Offset        int64    `json:"offset"`
	MaxBytes      int32    `json:"max_bytes"`
	Timestamp     int64    `json:"timestamp"`
}

type record struct {
	Key        *string      `json:"key"`
	Value      *string      `json:"value"`
	Headers    [][2]*string `json:"headers"`
	Timestamp  *int64       `json:"timestamp"`
	Offset     int64        `json:"offset"`
	AppendTime bool         `json:"append_time"`
	Codec      string       `json:"codec"`
}

type driver struct {
	producer *producer
}

func main() {
	var d driver
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var c command
		if err := input.Decode(&c); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := d.execute(c)
		reply := map[string]any{"result": result}
		if err != nil {
			reply = map[string]any{"error": errorName(err)}
		}
		if err := output.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func (d *driver) execute(c command) (result any, err error) {
	switch c.Do {
	case "open":
		d.producer, err = openProducer(c)
		return nil, err
	case "send":
		return d.producer.send(c), nil
	case "close":
		return d.producer.close()
	case "consume":
		return readToEnd(c)
	case "offset":
		return listOffset(c, c.Timestamp)
	}
	return nil, fmt.Errorf("unknown command %q", c.Do)
}

func connect(c command, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(c.Address, ",")...),
		kgo.MetadataMinAge(20*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	)...)
}

// errorName is the protocol's name for an error, or the error's own text where the protocol has none.
func errorName(err error) string {
	var known *kerr.Error
	if errors.As(err, &known) {
		return known.Message
	}
	return err.Error()
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}
