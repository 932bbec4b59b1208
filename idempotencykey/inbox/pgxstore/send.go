package pgxstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
)

// These are not spelled as pgx spells its own, which would then run as our prepared statements.
const (
	begin  = "begin transaction"
	commit = "commit transaction"
)

// send runs a write in one round trip with the commands, if any, before and after it. It
// reports whether all succeeded and the write changed a row.
func (t *transaction) send(ctx context.Context, before string, write table.Statement, after string) (bool, error) {
	send := sendBatch
	if t.db.direct {
		send = sendDirect
	}
	rows, err := send(ctx, t.conn.Conn(), before, write, after)
	return rows > 0 && err == nil, err
}

// sendsDirectly reports whether [sendDirect] does all that pgx would do: the connections
// prepare their statements, and no tracer is waiting to hear of them.
func sendsDirectly(config *pgx.ConnConfig) bool {
	return config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement && config.Tracer == nil
}

func sendBatch(ctx context.Context, conn *pgx.Conn, before string, write table.Statement, after string) (rows int64, err error) {
	var batch pgx.Batch
	if before != "" {
		batch.Queue(before)
	}
	batch.Queue(write.Query, write.Args...).Exec(func(tag pgconn.CommandTag) error {
		rows = tag.RowsAffected()
		return nil
	})
	if after != "" {
		batch.Queue(after)
	}
	err = conn.SendBatch(ctx, &batch).Close()
	return rows, err
}

var allBinary = []int16{pgx.BinaryFormatCode}

// sendDirect is [sendBatch] without pgx's pipeline and its search for each argument's encoder.
func sendDirect(ctx context.Context, conn *pgx.Conn, before string, write table.Statement, after string) (rows int64, err error) {
	var batch pgconn.Batch
	for _, s := range [...]table.Statement{{Query: before}, write, {Query: after}} {
		if s.Query == "" {
			continue
		}
		prepared, err := conn.Prepare(ctx, s.Query, s.Query) // only the first call asks the server
		if err != nil {
			return 0, err
		}
		values, err := encode(s.Args)
		if err != nil {
			return 0, err
		}
		batch.ExecStatement(prepared, values, allBinary, nil)
	}
	results := conn.PgConn().ExecBatch(ctx, &batch)
	for results.NextResult() {
		tag, _ := results.ResultReader().Close() // results keeps the error
		rows += tag.RowsAffected()
	}
	err = results.Close()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == statementUnknown {
		_ = conn.Close(ctx) // it would go on asking for a statement that the server has dropped
	}
	return rows, err
}

// statementUnknown is the error code for a statement that is not prepared, as after DISCARD ALL.
const statementUnknown = "26000"

// encode returns the arguments in PostgreSQL's binary format.
func encode(args []any) ([][]byte, error) {
	values, numbers := make([][]byte, len(args)), make([]byte, 0, 8*len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case []byte:
			values[i] = arg
		case string:
			values[i] = []byte(arg)
		case int64:
			numbers = binary.BigEndian.AppendUint64(numbers, uint64(arg))
			values[i] = numbers[len(numbers)-8:]
		default:
			return nil, fmt.Errorf("an argument is a %T, want bytes, a string or an int64", arg)
		}
	}
	return values, nil
}
