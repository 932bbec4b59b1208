package pgxstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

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

// sendDirect is [sendBatch] with only the messages that these statements need. pgx would
// also have each one described, and search for each argument's encoder.
//
// It obeys the deadline of ctx, and not its cancellation, which would cost the connection.
func sendDirect(ctx context.Context, conn *pgx.Conn, before string, write table.Statement, after string) (rows int64, err error) {
	switch {
	case conn.IsClosed():
		// After a timeout pgx leaves the socket open while it cancels the statement. A commit
		// would still get through, and keep a write that the work was told had failed.
		return 0, pgconn.ErrConnClosed
	case conn.PgConn().IsBusy():
		return 0, errInUse // by results that the work has opened on the connection itself
	}
	var binds [3]pgproto3.Bind
	queued := binds[:0]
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
		queued = append(queued, pgproto3.Bind{PreparedStatement: prepared.Name, ParameterFormatCodes: allBinary, Parameters: values})
	}
	deadline, _ := ctx.Deadline()
	rows, refusal, err := exchange(conn.PgConn(), queued, deadline)
	if err != nil {
		// The socket is broken or past its deadline, so this fails too. pgx then has the server
		// cancel the statement, which could otherwise wait on a lock with nobody listening.
		_ = conn.PgConn().Ping(context.Background())
	}
	if err != nil || refusal != nil && refusal.Code == statementUnknown {
		_ = conn.Close(ctx) // it is out of step, or would go on asking for a statement that is gone
	}
	if refusal != nil {
		return 0, refusal
	}
	return rows, err
}

// exchange executes prepared statements that return no rows, and counts the rows that they
// change. After any error but the server's refusal, the connection is of no more use.
func exchange(conn *pgconn.PgConn, statements []pgproto3.Bind, deadline time.Time) (rows int64, refusal *pgconn.PgError, err error) {
	_ = conn.Conn().SetDeadline(deadline) // as in pgx, a tunnel that has no deadlines goes without
	out := conn.Frontend()
	for i := range statements {
		out.SendBind(&statements[i])
		out.SendExecute(&pgproto3.Execute{})
	}
	out.SendSync(&pgproto3.Sync{})
	if err := out.Flush(); err != nil {
		return 0, nil, err
	}
	for {
		message, err := conn.ReceiveMessage(context.Background())
		if err != nil {
			return 0, refusal, err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CommandComplete:
			rows += pgconn.NewCommandTag(string(message.CommandTag)).RowsAffected()
		case *pgproto3.ReadyForQuery:
			_ = conn.Conn().SetDeadline(time.Time{})
			return rows, refusal, nil
		}
	}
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
