package saga

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

// maxDataBytes keeps a state well inside what Temporal takes as a payload.
const maxDataBytes = 256 << 10

func encode[T any](data *T) (json.RawMessage, error) {
	text, err := json.Marshal(data)
	switch {
	case err != nil:
		return nil, fmt.Errorf("encoding the data: %w", err)
	case len(text) > maxDataBytes:
		return nil, checkSize(text)
	case !utf8.Valid(text):
		return nil, errors.New("the data's JSON is not UTF-8")
	}
	// Data that cannot be read back must not replace data that can.
	if _, err := decode[T](text); err != nil {
		return nil, err
	}
	return text, nil
}

func checkSize(text json.RawMessage) error {
	if len(text) > maxDataBytes {
		return fmt.Errorf("the data is %d bytes of JSON, want at most %d; keep a reference to it instead", len(text), maxDataBytes)
	}
	return nil
}

func decode[T any](text json.RawMessage) (*T, error) {
	data := new(T)
	if err := json.Unmarshal(text, data); err != nil {
		return new(T), fmt.Errorf("decoding the data: %w", err)
	}
	return data, nil
}

// checkFields refuses a field that JSON would drop without a word. A charge's
// id that was kept in one would be gone by the time of the refund.
func checkFields(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || encodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkFields(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name == "_" || f.Tag.Get("json") == "-" {
				continue
			}
			if promoted := f.Anonymous && f.Type.Kind() == reflect.Struct; !f.IsExported() && !promoted {
				return fmt.Errorf("field %s of %v would be lost between steps; export it, or tag it `json:\"-\"`", f.Name, t)
			}
			if err := checkFields(f.Type, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
