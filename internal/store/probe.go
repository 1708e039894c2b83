package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// ErrOverwrites means that a store lets a second writer replace an object, so it cannot keep a run.
var ErrOverwrites = errors.New("it does not honour put-if-absent (If-None-Match), on which every guarantee of a run rests")

// Some servers refuse a second put, yet let two through that arrive together.
const probeWriters = 8

// Probe checks that a store can be written, and that a key goes to one writer only.
func Probe(ctx context.Context, s Store) error {
	key := "probes/" + rand.Text()
	defer s.Delete(context.WithoutCancel(ctx), key) //nolint:errcheck // a leftover probe harms nothing
	var winners atomic.Int32
	write := func(writer byte) error {
		held, err := Adopt(ctx, s, key, []byte{writer})
		if bytes.Equal(held, []byte{writer}) && err == nil {
			winners.Add(1)
		}
		return err
	}
	var race errgroup.Group
	for writer := range byte(probeWriters) {
		race.Go(func() error { return write(writer) })
	}
	if err := race.Wait(); err != nil {
		return err
	} else if err := write(probeWriters); err != nil {
		return err
	} else if winners.Load() != 1 {
		return ErrOverwrites
	}
	return nil
}
