// Package orders is a client that oapi-codegen generates from openapi.yaml.
package orders

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -generate types,client -package orders -o client.gen.go openapi.yaml
