package trainer

import (
	"io"
	"maps"
	"math"
	"slices"

	"github.com/marsflow/marsflow/models/internal/transformer"
)

const (
	beta1, beta2 = 0.9, 0.95
	epsilon      = 1e-8
	maxNorm      = 1
)

// The state's tensors are named as in PyTorch: a parameter's name with one of these, and "step".
const (
	meanSuffix   = ".exp_avg"
	squareSuffix = ".exp_avg_sq"
	stepName     = "step"
)

// AdamW is the optimiser, with no weight decay and with the gradient's norm clipped.
type AdamW struct {
	shapes map[string][]int
	state  transformer.Values
}

// NewAdamW returns the state before the first update of parameters of the given shapes.
func NewAdamW(parameters map[string][]int) *AdamW {
	o := &AdamW{shapes: map[string][]int{stepName: {1}}, state: transformer.Values{stepName: {0}}}
	for name, shape := range parameters {
		for _, suffix := range []string{meanSuffix, squareSuffix} {
			o.shapes[name+suffix], o.state[name+suffix] = shape, make([]float32, shape[0]*shape[1])
		}
	}
	return o
}

// Read replaces the state with a safetensors file's.
func (o *AdamW) Read(file io.Reader) (err error) {
	o.state, err = transformer.ReadValues(file, o.shapes)
	return err
}

// Write writes the state as a safetensors file.
func (o *AdamW) Write(file io.Writer) error { return o.state.Write(file, o.shapes) }

// Step updates parameters in place, and returns the gradient's norm before clipping.
func (o *AdamW) Step(parameters, gradient transformer.Values, learningRate float64) float64 {
	var squares float64
	for _, name := range slices.Sorted(maps.Keys(gradient)) { // a fixed order gives the same bits every time
		for _, g := range gradient[name] {
			squares += float64(g) * float64(g)
		}
	}
	norm := math.Sqrt(squares)
	clip := min(maxNorm/(norm+1e-6), 1)

	o.state[stepName][0]++
	step := float64(o.state[stepName][0])
	meanBias, squareBias := 1-math.Pow(beta1, step), 1-math.Pow(beta2, step)
	for name, values := range parameters {
		means, meanSquares := o.state[name+meanSuffix], o.state[name+squareSuffix]
		for i, raw := range gradient[name] {
			g := float64(raw) * clip
			mean := beta1*float64(means[i]) + (1-beta1)*g
			square := beta2*float64(meanSquares[i]) + (1-beta2)*g*g
			means[i], meanSquares[i] = float32(mean), float32(square)
			values[i] -= float32(learningRate * mean / meanBias / (math.Sqrt(square/squareBias) + epsilon))
		}
	}
	return norm
}
