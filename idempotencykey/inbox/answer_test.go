package inbox

import (
	"net/http/httptest"
	"reflect"
	"testing"
	"time"
)

var sampleAnswer = answer{status: 201, fields: []field{{"Link", []string{"a", ""}}, {"Content-Type", nil}}, body: []byte("\x00body")}

func TestAnswerSurvivesStorageAndACutOneIsRefused(t *testing.T) {
	stored := sampleAnswer.encode()
	if got, err := decodeAnswer(stored); err != nil || !reflect.DeepEqual(got, sampleAnswer) {
		t.Errorf("decoded %+v, %v", got, err)
	}
	for n := range stored {
		if got, err := decodeAnswer(stored[:n]); err == nil {
			t.Errorf("the first %d bytes decoded as %+v", n, got)
		}
	}
}

// The samples never change: if this test fails, an upgrade would misread its users' records.
func TestNotesAndTrailersOfVersion1AreRead(t *testing.T) {
	closed, err := decodeAnswer([]byte("\x01\x9a\x03\x01\x11note:closed-since\x01\x071000000\x00"))
	if since, ok := closed.since(noteClosedSince); err != nil || !ok || since.Unix() != 1 {
		t.Errorf("the closed key is %+v, %v", closed, err)
	}

	kept, ok := readNote([]byte("\x01\xf4\x03\x06\x0anote:scope\x01\x01s\x08note:key\x01\x01k\x0bnote:method\x01\x04POST" +
		"\x09note:path\x01\x02/p\x0cnote:started\x01\x042000\x0enote:retention\x01\x043000\x00"))
	if want := (note{"s", "k", "POST", "/p", time.Unix(2, 0), 3 * time.Second}); !ok || kept != want {
		t.Errorf("the note is %+v, want %+v", kept, want)
	}

	rpc, err := decodeAnswer([]byte("\x01\xc8\x01\x01\x13Trailer:Grpc-Status\x01\x010\x00"))
	w := httptest.NewRecorder()
	if rpc.write(w); err != nil || w.Result().Trailer.Get("Grpc-Status") != "0" {
		t.Errorf("the trailers are %v, %v", w.Result().Trailer, err)
	}
}

func FuzzDecodeAnswer(f *testing.F) {
	f.Add(sampleAnswer.encode())
	f.Add([]byte("\x01\xc8\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Add([]byte("\x02"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		first, err := decodeAnswer(stored)
		if err != nil {
			return
		}
		second, err := decodeAnswer(first.encode())
		if err != nil || !reflect.DeepEqual(first, second) || first.status < 200 || first.status > 999 {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
