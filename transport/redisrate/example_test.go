package redisrate_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/redisrate"
)

// Here Redis never answers, and the call goes through on the local share.
func ExampleNew() {
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer api.Close()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer silent.Close()
	redisAddress := silent.Addr().String()

	rdb := redis.NewClient(&redis.Options{Addr: redisAddress})
	defer rdb.Close()
	fleet, err := redisrate.New(rdb, redisrate.Config{
		Key:            "payments",
		PerSecond:      100,
		LocalPerSecond: 25, // one of four processes
	})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: transport.MustNew(policy.Keyed(), transport.WithLimiter("", fleet))}

	req, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, api.URL, nil)
	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "degraded:", fleet.Degraded() != nil)
	// Output: 200 OK degraded: true
}
