package transformer

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/safetensors"
)

// Tensor is an array on the model's device.
type Tensor = device.Tensor

// Model is one version of the weights, on a device. It never changes, so it is
// safe for concurrent use. Its methods panic as package device does.
type Model struct {
	Config
	Device *device.Device

	embedding, norm, head *Tensor
	layers                []map[string]*Tensor
	owned                 []*Tensor // the others are shared with the base model
	architecture          string    // keeps the programs of different models apart
}

// Load reads a model's weights from its safetensors files.
func Load(d *device.Device, c Config, files []io.Reader) (*Model, error) {
	tensors := map[string]*Tensor{}
	err := readAll(c.Shapes(), files, func(t safetensors.Tensor) {
		tensors[t.Name] = device.Upload(d, t.Values, t.Shape...)
	})
	m := &Model{Config: c, Device: d, owned: slices.Collect(maps.Values(tensors)), architecture: fmt.Sprint(c)}
	if err != nil {
		m.Free()
		return nil, err
	}
	m.embedding, m.norm, m.head = tensors[embeddingName], tensors[normName], tensors[headName]
	if c.Tied {
		m.head = m.embedding
	}
	for index := range c.Layers {
		weights := map[string]*Tensor{}
		for name := range c.layerShapes() {
			weights[name] = tensors[layerName(index, name)]
		}
		m.layers = append(m.layers, weights)
	}
	return m, nil
}

// readAll visits the tensors of the given shapes, all of which must be in the files.
func readAll(shapes map[string][]int, files []io.Reader, visit func(safetensors.Tensor)) error {
	missing := maps.Clone(shapes)
	want := func(name string, shape []int) (bool, error) {
		expected, wanted := missing[name]
		if wanted && !slices.Equal(shape, expected) {
			return false, fmt.Errorf("%w: %s has the shape %v, not %v", safetensors.ErrInvalid, name, shape, expected)
		}
		return wanted, nil
	}
	for _, file := range files {
		err := safetensors.Read(file, want, func(t safetensors.Tensor) error {
			delete(missing, t.Name)
			visit(t)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w: it lacks %s", safetensors.ErrInvalid, slices.Sorted(maps.Keys(missing))[0])
	}
	return nil
}

// Free releases the weights that this version does not share with its base.
func (m *Model) Free() { device.Free(m.owned...) }

func (m *Model) run(name string, program device.Program, inputs ...*Tensor) []*Tensor {
	return m.Device.Run(name+m.architecture, program, inputs...)
}

// embed returns the first hidden state of some tokens, [width, size], and the
// cosines and sines of their positions, [2, headWidth/2, size].
func (m *Model) embed(tokens, positions []int32, size int) (hidden, rotation *Tensor) {
	ids := device.Upload(m.Device, padded(tokens, size), size, 1)
	defer device.Free(ids)
	hidden = m.run("embed", func(inputs []*Node) []*Node {
		return []*Node{graph.Transpose(graph.Gather(inputs[0], inputs[1]), 0, 1)}
	}, m.embedding, ids)[0]

	half := m.HeadWidth / 2
	turns := make([]float32, 2*half*size)
	for i, frequency := range m.frequencies() {
		for t, position := range positions {
			sin, cos := math.Sincos(float64(frequency * float32(position)))
			turns[i*size+t], turns[(half+i)*size+t] = float32(cos), float32(sin)
		}
	}
	return hidden, device.Upload(m.Device, turns, 2, half, size)
}

// padded returns a copy of values with zeros up to a size.
func padded[T any](values []T, size int) []T {
	whole := make([]T, size)
	copy(whole, values)
	return whole
}
