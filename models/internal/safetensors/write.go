package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
)

// Write writes float32 tensors of the given shapes, in the order of their names,
// asking for each one's values in turn. Equal tensors give equal bytes.
func Write(file io.Writer, shapes map[string][]int, values func(name string) ([]float32, error)) error {
	names := slices.Sorted(maps.Keys(shapes))
	header := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	var position int64
	for _, name := range names {
		end := position + 4*int64(size(shapes[name]))
		header[name] = entry{DType: "F32", Shape: shapes[name], Offsets: [2]int64{position, end}}
		position = end
	}
	data, err := json.Marshal(header)
	if err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte(" "), -len(data)&7)...) // values start at a multiple of 8
	if _, err := file.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(data))), data...)); err != nil {
		return err
	}
	for _, name := range names {
		tensor, err := values(name)
		if err != nil {
			return err
		}
		if len(tensor) != size(shapes[name]) {
			return fmt.Errorf("%s has %d values, which do not fit its shape %v", name, len(tensor), shapes[name])
		}
		for part := range slices.Chunk(tensor, 1<<18) {
			if err := binary.Write(file, binary.LittleEndian, part); err != nil {
				return err
			}
		}
	}
	return nil
}
