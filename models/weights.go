package models

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// base is a loaded model, and the versions that have been merged from it.
type base struct {
	model    *transformer.Model
	versions cache[*transformer.Model]
}

// free is called only when nothing uses the base, and so none of its versions.
func (b *base) free() {
	b.versions.limit = 0
	b.versions.trim()
	b.model.Free()
}

func (e *Engine) base(ctx context.Context, model string) (*base, func(), error) {
	d, err := e.describe(ctx, model)
	if err != nil {
		return nil, nil, err
	}
	return e.bases.get(d.source.pinned, func() (loaded *base, err error) {
		defer device.Catch(&err)
		on, err := e.open(ctx)
		if err != nil {
			return nil, err
		}
		var files []io.Reader
		for _, name := range d.weightFiles {
			path, err := d.source.path(ctx, name)
			if err != nil {
				return nil, blame(model, err)
			}
			file, err := os.Open(path)
			if err != nil {
				return nil, err
			}
			defer file.Close()
			files = append(files, file)
		}
		loaded = &base{versions: cache[*transformer.Model]{limit: 1, free: (*transformer.Model).Free}}
		if loaded.model, err = transformer.Load(on, d.config, files); errors.Is(err, safetensors.ErrInvalid) {
			err = d.source.invalid("its weights", err)
		}
		return loaded, err
	})
}

func versionKey(weights rl.Weights) string {
	if weights.Open == nil {
		return "base"
	}
	return fmt.Sprint(weights.Checksum, " ", weights.Alpha)
}

// version returns a base model, and that model with an adapter merged in.
func (e *Engine) version(ctx context.Context, weights rl.Weights) (plain, merged *transformer.Model, release func(), err error) {
	b, releaseBase, err := e.base(ctx, weights.Model)
	if err != nil {
		return nil, nil, nil, err
	}
	if weights.Open == nil {
		return b.model, b.model, releaseBase, nil
	}
	merged, releaseVersion, err := b.versions.get(versionKey(weights), func() (_ *transformer.Model, err error) {
		defer device.Catch(&err)
		adapter := b.model.NewAdapter(weights.Rank, weights.Alpha)
		if err := readFrom(weights.Open, adapter.Read); err != nil {
			return nil, fmt.Errorf("reading the adapter: %w", err)
		}
		return b.model.Merge(adapter), nil
	})
	if err != nil {
		releaseBase()
		return nil, nil, nil, err
	}
	return b.model, merged, func() { releaseVersion(); releaseBase() }, nil
}

func readFrom(open func() (io.ReadCloser, error), read func(io.Reader) error) error {
	file, err := open()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := read(file); err != nil {
		// A reader that checks a checksum knows better what is wrong, once it is at its end.
		_, atEnd := io.Copy(io.Discard, file)
		return errors.Join(atEnd, err)
	}
	return nil
}
