package device

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestXLAReadsTheFlagsOfOneCompilation(t *testing.T) {
	d, _ := twoCPUs(t)
	x, dumps := Upload(d, []float32{1, 2}, 2), t.TempDir()
	defer Free(x)
	m := d.client.trace("add", add, []*Tensor{x, x}, 0)
	config := d.client.plugin.Compile().WithStableHLO(m.text)
	override(config, deterministicFlags+` env_option_overrides { key: "xla_dump_to" value { string_field: "`+dumps+`" } }`)
	(&compilationCache{client: d.client.plugin}).load(m, config)
	if found, _ := filepath.Glob(dumps + "/*"); len(found) == 0 {
		t.Error("XLA dumped nothing")
	}
}

func TestACardThatIsMadeDeterministicCompilesItsProgramsAgainAndWarns(t *testing.T) {
	for _, usedBefore := range []bool{false, true} {
		card, recording := NewRecorder(t)
		x := Zeros(card, 2)
		if usedBefore {
			Run("add", add, x, x)
		}
		var warnings strings.Builder
		for range 2 {
			card.MakeDeterministic(&warnings)
			Run("add", add, x, x)
		}
		var flagged []bool
		for _, program := range recording.Programs {
			flagged = append(flagged, strings.Contains(string(program.Options), "xla_gpu_deterministic_ops"))
		}
		want, wantWarnings := []bool{true}, 0
		if usedBefore {
			want, wantWarnings = []bool{false, true}, 1
		}
		if card.client.cache.readOnly != usedBefore {
			t.Errorf("used before: %t; its programs go to the cache: %t", usedBefore, !card.client.cache.readOnly)
		}
		if !slices.Equal(flagged, want) || strings.Count(warnings.String(), "may not hold") != wantWarnings {
			t.Errorf("used before: %t; the compilations had the flags: %v; the warnings were %q", usedBefore, flagged, &warnings)
		}
	}
}
