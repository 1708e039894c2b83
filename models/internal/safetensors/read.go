// Package safetensors reads and writes safetensors files as streams, one tensor
// at a time, so that a file never has to fit in memory.
package safetensors

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/x448/float16"
)

// maxHeaderBytes is the format's own limit.
const maxHeaderBytes = 100 << 20

// ErrInvalid means that a file is not in the format, or is cut short.
var ErrInvalid = errors.New("not a whole safetensors file")

// Tensor is a named array, in row-major order.
type Tensor struct {
	Name   string
	Shape  []int
	Values []float32
}

type entry struct {
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

var bytesPerValue = map[string]int64{"F32": 4, "F16": 2, "BF16": 2}

// Read reads a file to its end. It asks want about each tensor before it
// allocates for it, and passes the wanted ones to visit, as float32. Values is
// reused for the next tensor.
func Read(file io.Reader, want func(name string, shape []int) (bool, error), visit func(Tensor) error) error {
	reader := bufio.NewReaderSize(file, 1<<20)
	header, err := readHeader(reader)
	if err != nil {
		return err
	}
	names := slices.SortedFunc(maps.Keys(header), func(a, b string) int {
		return cmp.Compare(header[a].Offsets[0], header[b].Offsets[0])
	})
	var position int64
	var values []float32
	for _, name := range names {
		e := header[name]
		if wanted, err := want(name, e.Shape); err != nil {
			return err
		} else if !wanted {
			continue
		}
		width, known := bytesPerValue[e.DType]
		if !known {
			return fmt.Errorf("%w: %s is %s, and only BF16, F16 and F32 are read", ErrInvalid, name, e.DType)
		}
		count := size(e.Shape)
		if e.Offsets[0] < position || e.Offsets[1]-e.Offsets[0] != int64(count)*width {
			return fmt.Errorf("%w: the offsets of %s do not fit its shape", ErrInvalid, name)
		}
		if _, err := io.CopyN(io.Discard, reader, e.Offsets[0]-position); err != nil {
			return cutShort(err)
		}
		values = slices.Grow(values[:0], count)[:count]
		if err := readValues(reader, e.DType, values); err != nil {
			return cutShort(err)
		}
		position = e.Offsets[1]
		if err := visit(Tensor{name, e.Shape, values}); err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, reader) // a reader that checks a checksum reports at its end
	return err
}

func readHeader(reader io.Reader) (map[string]entry, error) {
	var length uint64
	if err := binary.Read(reader, binary.LittleEndian, &length); err != nil {
		return nil, cutShort(err)
	}
	if length > maxHeaderBytes {
		return nil, fmt.Errorf("%w: it has no header (a Git LFS pointer looks like this)", ErrInvalid)
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(reader, data); err != nil {
		return nil, cutShort(err)
	}
	var header map[string]entry
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, fmt.Errorf("%w: %v", ErrInvalid, err)
	}
	delete(header, "__metadata__")
	return header, nil
}

func readValues(reader io.Reader, dtype string, values []float32) error {
	const block = 1 << 14
	buffer := make([]byte, block*4)
	for part := range slices.Chunk(values, block) {
		if _, err := io.ReadFull(reader, buffer[:int64(len(part))*bytesPerValue[dtype]]); err != nil {
			return err
		}
		switch dtype {
		case "F32":
			for i := range part {
				part[i] = math.Float32frombits(binary.LittleEndian.Uint32(buffer[4*i:]))
			}
		case "BF16":
			for i := range part {
				part[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(buffer[2*i:])) << 16)
			}
		case "F16":
			for i := range part {
				part[i] = float16.Frombits(binary.LittleEndian.Uint16(buffer[2*i:])).Float32()
			}
		}
	}
	return nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: it ends early", ErrInvalid)
	}
	return err
}

func size(shape []int) int {
	count := 1
	for _, length := range shape {
		count *= length
	}
	return count
}
