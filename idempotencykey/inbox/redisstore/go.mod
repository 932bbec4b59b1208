module github.com/saferetry/saferetry/idempotencykey/inbox/redisstore

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/saferetry/saferetry v0.0.0-20261231183847-872c81a8588d
	go.uber.org/goleak v1.3.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/dunglas/httpsfv v1.1.2 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/hashicorp/go-retryablehttp v0.7.8 // indirect
	github.com/sony/gobreaker/v2 v2.4.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/saferetry/saferetry => ../../..
