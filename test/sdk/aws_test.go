package sdk_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

func dynamoClient(rt http.RoundTripper, api *mock) *dynamodb.Client {
	cfg := aws.Config{Region: "eu-west-1", BaseEndpoint: &api.URL}
	cfg.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: "mock", SecretAccessKey: "mock"}, nil
	})

	db := dynamodb.NewFromConfig(cfg, func(o *dynamodb.Options) {
		o.HTTPClient = &http.Client{Transport: rt}
		o.Retryer = aws.NopRetryer{}
	})
	return db
}

func awsError(status int, code string) reply {
	return failure(status, `{"__type":"com.amazonaws.dynamodb.v20120810#`+code+`","message":"as scripted"}`)
}

var (
	table = aws.String("orders")
	item  = map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: "9"}}
)

func TestAWSIsReadByItsErrorCodes(t *testing.T) {
	for name, c := range map[string]struct {
		script            []reply
		want              policy.Outcome
		arrivals, applied int
	}{
		"throttled once":   {[]reply{awsError(400, "ThrottlingException"), applied("{}")}, policy.Succeeded, 2, 1},
		"throttled always": {[]reply{awsError(400, "ProvisionedThroughputExceededException")}, policy.Transient, 4, 0},
		"told to wait":     {[]reply{awsError(400, "ThrottlingException").with("X-Amz-Retry-After", "90000")}, policy.Transient, 1, 0},
		"condition failed": {[]reply{awsError(400, "ConditionalCheckFailedException")}, policy.Permanent, 1, 0},
		"500":              {[]reply{awsError(500, "InternalServerError").afterApplying()}, policy.Unknown, 1, 1},
		"lost answer":      {[]reply{applied("{}").thenLost()}, policy.Unknown, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			api := newMock(t, c.script...)
			ctx, op := policy.Begin(t.Context(), "")
			_, err := dynamoClient(chain(t, policy.AWS()), api).PutItem(ctx, &dynamodb.PutItemInput{TableName: table, Item: item})
			wantOutcome(t, op.Report(err), c.want)
			api.want(t, c.arrivals, c.applied)
			if _, typed := errors.AsType[*types.ConditionalCheckFailedException](err); typed != (c.want == policy.Permanent) {
				t.Errorf("the caller got %v", err)
			}
			for _, a := range api.ledger() {
				first := api.ledger()[0]
				if a.body != first.body || a.header.Get("Authorization") != first.header.Get("Authorization") || a.header.Get("Idempotency-Key") != "" {
					t.Errorf("the request is not the one that was signed: %v", a)
				}
			}
		})
	}
}

func TestAWSClientTokenProtectsARetry(t *testing.T) {
	withToken := policy.AWS()
	withToken.Keyed = true
	withToken.Key = policy.Key{InBody: true, MaxLength: 36, Retention: 10 * time.Minute}

	for name, c := range map[string]struct {
		script []reply
		want   policy.Outcome
	}{
		"lost, in progress, done": {[]reply{applied("{}").thenLost(), awsError(400, "TransactionInProgressException"), failure(200, "{}")}, policy.Succeeded},
		"used for another write":  {[]reply{awsError(400, "IdempotentParameterMismatchException").afterApplying()}, policy.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			api := newMock(t, c.script...)
			ctx, db := t.Context(), dynamoClient(chain(t, withToken), api)
			writes := []types.TransactWriteItem{{Put: &types.Put{TableName: table, Item: item}}}

			ctx, op := policy.Resume(ctx, idempotencykey.Derive("order-9", "store"))
			_, err := db.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{
				ClientRequestToken: aws.String(op.Key()),
				TransactItems:      writes,
			})
			rep := op.Report(err)

			wantOutcome(t, rep, c.want)
			api.want(t, len(c.script), 1)
			for _, a := range api.ledger() {
				if !strings.Contains(a.body, op.Key()) {
					t.Errorf("sent %s", a.body)
				}
			}
		})
	}
}
