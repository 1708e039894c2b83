package store

import (
	"context"
	"io"
	"strings"
)

// Below returns the part of a store under a prefix that ends in a slash, with keys relative to it.
func Below(s Store, prefix string) Store { return below{s, prefix} }

type below struct {
	whole  Store
	prefix string
}

func (b below) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	return b.whole.Open(ctx, b.prefix+key)
}

func (b below) Create(ctx context.Context, key string, content io.Reader) error {
	return b.whole.Create(ctx, b.prefix+key, content)
}

func (b below) List(ctx context.Context, prefix string) ([]string, error) {
	keys, err := b.whole.List(ctx, b.prefix+prefix)
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, b.prefix)
	}
	return keys, err
}

func (b below) Folders(ctx context.Context, prefix string) ([]string, error) {
	return b.whole.Folders(ctx, b.prefix+prefix)
}

func (b below) Delete(ctx context.Context, key string) error {
	return b.whole.Delete(ctx, b.prefix+key)
}
