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
	return &file{file: f, offset: min(offset, info.Size()), info: info}
}

func (f *file) unchanged() bool {
	now, err := f.file.Stat()
	return err == nil && now.Size() == f.info.Size() && now.ModTime().Equal(f.info.ModTime())
}

func (f *file) open() part {
	size := f.info.Size() - f.offset
	return direct{&section{from: io.NewSectionReader(f.file, f.offset, size), left: size}}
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
