package replay

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

var errShrank = errors.New("the file shrank while it was being sent")

// file is a regular file from its offset on.
type file struct {
	file   *os.File
	offset int64
	info   fs.FileInfo
	closer io.Closer
	print  *fingerprint // finds a change that leaves the size and the time as they were
}

// asFile accepts only *os.File itself: a type that embeds one may change what
// Read gives and leave ReadAt as it is.
func asFile(body io.ReadCloser) *file {
	f, ok := unwrap(body).(*os.File)
	if !ok {
		return nil
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // files under /proc have no size
		return nil
	}
	offset, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &file{file: f, offset: min(offset, info.Size()), info: info, closer: body, print: newFingerprint()}
}

func (f *file) size() int64    { return f.info.Size() - f.offset }
func (f *file) canShare() bool { return true }
func (f *file) close()         { _ = f.closer.Close() }

func (f *file) canRepeat() bool {
	now, err := f.file.Stat()
	return err == nil && !f.print.broken.Load() && now.Size() == f.info.Size() && now.ModTime().Equal(f.info.ModTime())
}

func (f *file) open(again bool) (part, error) {
	if again && !f.canRepeat() {
		return nil, ErrSpent
	}
	from := &section{from: io.NewSectionReader(f.file, f.offset, f.size()), left: f.size()}
	return direct{f.print.check(from, errChanged)}, nil
}

type section struct {
	from io.Reader
	left int64
}

func (s *section) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	s.left -= int64(n)
	if errors.Is(err, io.EOF) && s.left > 0 {
		err = errShrank
	}
	return n, err
}
