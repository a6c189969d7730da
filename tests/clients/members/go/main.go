// Command member is a member of a consumer group, as ../__init__.py describes. Its first argument names the client.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"strings"
	"time"
)

const interval = 200 * time.Millisecond

type orders struct {
	Address   string `json:"address"`
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Name      string `json:"name"`
	Protocol  string `json:"protocol"`
	SessionMs int    `json:"session_ms"`
}

func (o orders) brokers() []string { return strings.Split(o.Address, ",") }

func (o orders) session() time.Duration { return time.Duration(o.SessionMs) * time.Millisecond }

func main() {
	var o orders
	if err := json.Unmarshal([]byte(os.Args[2]), &o); err != nil {
		log.Fatal(err)
	}
	untilEndOfInput, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		io.Copy(io.Discard, os.Stdin)
	}()
	clients := map[string]func(context.Context, orders) error{"franz": runFranz, "sarama": runSarama}
	if err := clients[os.Args[1]](untilEndOfInput, o); err != nil {
		log.Fatal(err)
	}
}

// deliver prints a record in one write, so goroutines may call it at once.
func deliver(partition int32, offset int64, key, value []byte) {
	if err := json.NewEncoder(os.Stdout).Encode([]any{partition, offset, text(key), text(value)}); err != nil {
		log.Fatal(err)
	}
}

func text(bytes []byte) any {
	if bytes == nil {
		return nil
	}
	return string(bytes)
}
