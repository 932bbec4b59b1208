package replay

import (
	"bytes"
	"io"
	"os"
)

// spoolLimit is the longest body that is set aside to be digested.
const spoolLimit = 256 << 20

// spool copies Body, which from reads, into hash, and sets it aside for the
// first attempt. GetBody cannot be hashed in its place, as it may be stale. The
// start stays in memory, and the rest goes to a temporary file.
//
// It reports false if the body is too long, or the file cannot be written. All
// of the body is then still sent.
func (r *rereadable) spool(from io.Reader, hash io.Writer) (bool, error) {
	var start bytes.Buffer
	var overflow temporary
	release := &closers{}
	release.hold(closeFunc(r.first.close))
	release.hold(&overflow)

	var unsaved []byte
	var err error
	for buffer := make([]byte, r.first.first); err == nil && len(unsaved) == 0; {
		var n int
		n, err = from.Read(buffer)
		_, _ = hash.Write(buffer[:n]) // a hash cannot fail
		if start.Len() < keepLimit {
			start.Write(buffer[:n])
		} else {
			unsaved = overflow.save(buffer[:n])
		}
	}
	all := io.MultiReader(&start, io.NewSectionReader(overflow.file, 0, overflow.size), bytes.NewReader(unsaved), r.first.cursor())
	r.first = newStream(readCloser{all, release}, r.length, chunk-1)
	if err == io.EOF {
		return true, nil
	}
	return false, err
}

type closeFunc func()

func (f closeFunc) Close() error {
	f()
	return nil
}

// temporary is a file that is made when it is first needed.
type temporary struct {
	file  *os.File
	size  int64
	named bool // the system does not remove an open file
}

// save appends p, and returns what it has no room for.
func (t *temporary) save(p []byte) []byte {
	if len(p) == 0 || keepLimit+t.size >= spoolLimit {
		return p
	}
	if t.file == nil {
		file, err := os.CreateTemp("", "saferetry-body-")
		if err != nil {
			return p
		}
		t.file, t.named = file, os.Remove(file.Name()) != nil
	}
	n, _ := t.file.Write(p) // after an error, the rest is returned
	t.size += int64(n)
	return p[n:]
}

func (t *temporary) Close() error {
	if t.file == nil {
		return nil
	}
	err := t.file.Close()
	if t.named {
		return os.Remove(t.file.Name())
	}
	return err
}
