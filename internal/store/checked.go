package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
)

// File names an object together with its checksum.
type File struct {
	Key    string `json:"key"`
	SHA256 string `json:"sha256"`
}

// CreateFile streams what write produces into a new object.
func CreateFile(ctx context.Context, s Store, key string, write func(io.Writer) error) (File, error) {
	digest := sha256.New()
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(write(io.MultiWriter(writer, digest)))
	}()
	err := s.Create(ctx, key, reader)
	reader.CloseWithError(err)
	<-written
	return File{Key: key, SHA256: hex.EncodeToString(digest.Sum(nil))}, err
}

// OpenFile reads an object. If its checksum is wrong, the reader ends with
// ErrDamaged in place of io.EOF, so trust nothing until it has been read whole.
func OpenFile(ctx context.Context, s Store, file File) (io.ReadCloser, error) {
	reader, err := s.Open(ctx, file.Key)
	if err != nil {
		return nil, err
	}
	return &checkedReader{ReadCloser: reader, file: file, digest: sha256.New()}, nil
}

// ReadFile returns a whole object whose checksum is right.
func ReadFile(ctx context.Context, s Store, file File) ([]byte, error) {
	reader, err := OpenFile(ctx, s, file)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}

type checkedReader struct {
	io.ReadCloser
	file   File
	digest hash.Hash
}

func (r *checkedReader) Read(buffer []byte) (int, error) {
	n, err := r.ReadCloser.Read(buffer)
	r.digest.Write(buffer[:n])
	if errors.Is(err, io.EOF) && hex.EncodeToString(r.digest.Sum(nil)) != r.file.SHA256 {
		err = fmt.Errorf("%s: %w: its checksum is not the recorded one", r.file.Key, ErrDamaged)
	}
	return n, err
}
