// This program writes through go-redis's Sentinel client, as test_sentinel.py describes.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func main() {
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    "main",
		SentinelAddrs: os.Args[1:],
	})
	for number := 1; ; number++ {
		if err := client.SAdd(context.Background(), "go-redis", number).Err(); err != nil {
			fmt.Println("failed go-redis", number, err)
		} else {
			fmt.Println("acknowledged go-redis", number)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
