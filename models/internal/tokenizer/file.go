package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// file is the part of tokenizer.json that decides how text is encoded.
type file struct {
	AddedTokens []struct {
		ID         int32  `json:"id"`
		Content    string `json:"content"`
		Special    bool   `json:"special"`
		SingleWord bool   `json:"single_word"`
		LStrip     bool   `json:"lstrip"`
		RStrip     bool   `json:"rstrip"`
	} `json:"added_tokens"`
	Normalizer *struct {
		Type        string            `json:"type"`
		Normalizers []json.RawMessage `json:"normalizers"`
	} `json:"normalizer"`
	PreTokenizer *preTokenizer `json:"pre_tokenizer"`
	Model        struct {
		Type         string            `json:"type"`
		Vocab        json.RawMessage   `json:"vocab"`
		Merges       []json.RawMessage `json:"merges"`
		IgnoreMerges bool              `json:"ignore_merges"`
		ByteFallback bool              `json:"byte_fallback"`
		Prefix       string            `json:"continuing_subword_prefix"`
		Suffix       string            `json:"end_of_word_suffix"`
	} `json:"model"`
}

// Parse reads a tokenizer.json. It refuses any feature that it would not reproduce exactly.
func Parse(data []byte) (*Tokenizer, error) {
	var f file
	if err := json.Unmarshal(data, &f); err != nil {
		return nil, err
	}
	model := f.Model
	if model.Type != "BPE" || model.ByteFallback || model.Prefix != "" || model.Suffix != "" || !f.PreTokenizer.byteLevel() {
		return nil, errors.New("only byte-level BPE tokenizers are supported, such as SmolLM2's, Llama 3's and Qwen's")
	}
	t := &Tokenizer{
		wholeWords: model.IgnoreMerges,
		vocabulary: map[string]int32{},
		texts:      map[int32]string{},
		special:    map[int32]bool{},
		merges:     map[[2]int32]merge{},
	}
	if n := f.Normalizer; n != nil && (n.Type != "Sequence" || len(n.Normalizers) > 0) {
		if t.composes = n.Type == "NFC"; !t.composes {
			return nil, fmt.Errorf("the normalizer %s is not supported", n.Type)
		}
	}
	var err error
	if t.splitters, err = f.PreTokenizer.splitters(); err != nil {
		return nil, err
	}
	if err := t.readModel(model.Vocab, model.Merges); err != nil {
		return nil, err
	}
	for _, token := range f.AddedTokens {
		if token.SingleWord || token.LStrip || token.RStrip || token.Content == "" {
			return nil, fmt.Errorf("the added token %q is empty or has single_word, lstrip or rstrip, which are not supported", token.Content)
		}
		t.added = append(t.added, addedToken{token.Content, token.ID})
		t.texts[token.ID], t.special[token.ID] = token.Content, token.Special
	}
	slices.SortStableFunc(t.added, func(a, b addedToken) int { return cmp.Compare(len(b.text), len(a.text)) })
	for _, token := range t.added {
		t.startsAdded[token.text[0]] = true
	}
	return t, nil
}

func (t *Tokenizer) readModel(vocab json.RawMessage, merges []json.RawMessage) error {
	var ids map[string]int32
	if err := json.Unmarshal(vocab, &ids); err != nil {
		return fmt.Errorf("vocab: %w", err)
	}
	bytes := byteAlphabet()
	for token, id := range ids {
		var text []byte
		for _, letter := range token {
			if b, ok := bytes[letter]; ok {
				text = append(text, b)
			} else {
				text = append(text, string(letter)...)
			}
		}
		t.vocabulary[string(text)], t.texts[id] = id, string(text)
	}
	for rank, raw := range merges {
		// A merge is written as "a b", or as ["a", "b"].
		var pair []string
		var joined string
		if json.Unmarshal(raw, &joined) == nil {
			pair = strings.Split(joined, " ")
		} else if err := json.Unmarshal(raw, &pair); err != nil {
			return fmt.Errorf("merge %d: %w", rank, err)
		}
		result, known := ids[strings.Join(pair, "")]
		if len(pair) != 2 || !known {
			return fmt.Errorf("merge %d, %s, does not give a token of the vocabulary", rank, raw)
		}
		t.merges[[2]int32{ids[pair[0]], ids[pair[1]]}] = merge{rank, result}
	}
	return nil
}

// byteAlphabet maps the letters of a byte-level vocabulary to bytes. Printable
// Latin-1 stands for itself, and the other bytes take the letters from U+0100 up.
func byteAlphabet() map[rune]byte {
	alphabet := map[rune]byte{}
	spare := rune(256)
	for b := range rune(256) {
		if b > ' ' && b < 0x7f || b > 0xa0 && b != 0xad {
			alphabet[b] = byte(b)
		} else {
			alphabet[spare] = byte(b)
			spare++
		}
	}
	return alphabet
}
