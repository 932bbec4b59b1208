package idempotencykey_test

import (
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/idempotencykey"
)

func ExampleNew() {
	fmt.Println(len(idempotencykey.New()))
	// Output: 36
}

func ExampleDerive() {
	fmt.Println(idempotencykey.Derive("order-9", "pay"))
	// Output: 6182ecfd-6944-87b4-8c71-db269b6280a2
}

func ExampleCheck() {
	fmt.Println(idempotencykey.Check("order\n9"))
	// Output: invalid idempotency key: byte 6 is 0x0a, want printable ASCII
}

func ExampleParse() {
	fmt.Println(idempotencykey.Parse(idempotencykey.Quote("order-9")))
	// Output: order-9 <nil>
}

func ExampleQuote() {
	fmt.Println(idempotencykey.Quote("order-9"))
	fmt.Println(idempotencykey.Quote(`a "b" \c`))
	// Output:
	// "order-9"
	// "a \"b\" \\c"
}

func ExampleFromHeader() {
	h := http.Header{}
	h.Set(idempotencykey.Header, `"order-9"`)
	fmt.Println(idempotencykey.FromHeader(h))
	// Output: order-9 <nil>
}
