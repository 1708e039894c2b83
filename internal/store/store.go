// Package store keeps a run's objects. An object is written once, whole or not
// at all, and never changed: every guarantee of a run rests on that.
package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

var (
	// ErrNotFound means that no object has the key.
	ErrNotFound = errors.New("no such object")
	// ErrExists means that the key was taken. The writer may be the caller's own lost attempt.
	ErrExists = errors.New("the object exists")
	// ErrDamaged means that an object is not what was written.
	ErrDamaged = errors.New("the object is damaged")
)

// Store is a set of objects under slash-separated keys.
type Store interface {
	// Open reads an object, or fails with ErrNotFound.
	Open(ctx context.Context, key string) (io.ReadCloser, error)
	// Create writes an object durably if its key is free, and fails with ErrExists if not.
	Create(ctx context.Context, key string, content io.Reader) error
	// List returns the keys that start with a prefix, sorted.
	List(ctx context.Context, prefix string) ([]string, error)
	// Folders returns the names of the folders right below a prefix that ends in a slash, sorted.
	Folders(ctx context.Context, prefix string) ([]string, error)
	// Delete removes an object. A missing one is no error.
	Delete(ctx context.Context, key string) error
}

// Read returns a whole object.
func Read(ctx context.Context, s Store, key string) ([]byte, error) {
	reader, err := s.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data, err := io.ReadAll(reader)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	return data, nil
}

// Exists reports whether a key is taken.
func Exists(ctx context.Context, s Store, key string) (bool, error) {
	reader, err := s.Open(ctx, key)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, reader.Close()
}

// adoptTries rides out a short outage, which would otherwise cost the work that the data holds.
const adoptTries = 5

// Adopt writes data if the key is free, and returns what the key then holds.
func Adopt(ctx context.Context, s Store, key string, data []byte) (held []byte, err error) {
	for try := 1; ; try++ {
		if held, err = data, s.Create(ctx, key, bytes.NewReader(data)); errors.Is(err, ErrExists) {
			held, err = Read(ctx, s, key)
		}
		if err == nil || try == adoptTries {
			return held, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(25 * time.Millisecond << try):
		}
	}
}

// CreateJSON writes a value, or fails with ErrExists if the key holds another.
func CreateJSON(ctx context.Context, s Store, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	held, err := Adopt(ctx, s, key, data)
	if err == nil && !bytes.Equal(held, data) {
		return fmt.Errorf("%s: %w", key, ErrExists)
	}
	return err
}

// ReadJSON decodes an object.
func ReadJSON[T any](ctx context.Context, s Store, key string) (T, error) {
	data, err := Read(ctx, s, key)
	if err != nil {
		return *new(T), err
	}
	return DecodeJSON[T](key, data)
}

// AdoptJSON writes a value if the key is free, and returns what the key then holds.
func AdoptJSON[T any](ctx context.Context, s Store, key string, value T) (T, error) {
	data, err := json.Marshal(value)
	if err == nil {
		data, err = Adopt(ctx, s, key, append(data, '\n'))
	}
	if err != nil {
		return *new(T), err
	}
	return DecodeJSON[T](key, data)
}

// DecodeJSON decodes the content of a key, and reports a failure as damage.
func DecodeJSON[T any](key string, data []byte) (T, error) {
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s: %w: %v", key, ErrDamaged, err)
	}
	return value, nil
}

// DeleteAll removes every object under a prefix.
func DeleteAll(ctx context.Context, s Store, prefix string) error {
	keys, err := s.List(ctx, prefix)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if err := s.Delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// Checksum is the SHA-256 of data, in hexadecimal.
func Checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
