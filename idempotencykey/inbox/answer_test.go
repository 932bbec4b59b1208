package inbox

import (
	"reflect"
	"testing"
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
