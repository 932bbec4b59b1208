package main

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestThePageShowsTheDemosCalls(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	urls, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(urls)
		ended <- serve(ctx, "127.0.0.1:0", func(url string) { urls <- url })
	}()
	defer func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()

	url, page := <-urls, ""
	for !strings.Contains(page, "key store eu") || !strings.Contains(page, "<svg") {
		resp, err := http.Get(url)
		if err != nil {
			t.Fatalf("%v, after the page:\n%s", err, page)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		page = string(body)
	}
}
