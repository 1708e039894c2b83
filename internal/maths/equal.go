package maths

import (
	"math"
	"math/cmplx"
	"slices"
	"strings"
	"unicode"
)

// A decimal with at least this many places may be the rounding of another number.
const roundedFrom = 6

// equal compares an answer with the reference. It is not symmetric: an answer may show its working, as in 6·7 = 42.
func equal(got, want value) bool {
	switch {
	case got.text == "" || want.text == "":
		return false
	case got.unit != want.unit && !slices.Contains([]string{"", "other"}, got.unit) && !slices.Contains([]string{"", "other"}, want.unit):
		return false
	case got.text == want.text && got.kind == want.kind:
		return true
	case got.kind == equation && want.kind != equation:
		return equal(got.items[1], want)
	case want.kind == equation && got.kind != equation:
		return unknown.MatchString(want.items[0].text) && equal(got, want.items[1])
	case got.kind == set && want.kind == sequence && want.brackets == "()" && !strings.ContainsAny(got.text, "{∪±"):
		return slices.EqualFunc(got.items, want.items, equal) // a tuple without its brackets
	case got.kind == set && want.kind != set:
		return !slices.ContainsFunc(got.items, func(item value) bool { return !equal(item, want) })
	case got.kind == words || want.kind == words:
		return strings.EqualFold(got.text, want.text) && strings.ContainsFunc(got.text, unicode.IsLetter)
	case got.kind != want.kind:
		return false
	}
	switch got.kind {
	case scalar:
		return equalScalars(got, want)
	case sequence:
		// Only with two items do brackets tell intervals apart.
		return (got.brackets == want.brackets || len(got.items) > 2 || got.items[0].kind == sequence) && slices.EqualFunc(got.items, want.items, equal)
	case set:
		return equalInAnyOrder(got.items, want.items)
	default:
		return equalEquations(got.items, want.items)
	}
}

// equalScalars takes 50% as both 50 and 0.5, since references are written both ways.
func equalScalars(got, want value) bool {
	if want.numeral && !got.numeral {
		return false // or a model learns to answer "What is 6 * 7?" with "6 * 7"
	}
	if got.number.equals(want.number) || roundsTo(want.number, got) || roundsTo(got.number, want) {
		return true
	}
	if want.percent {
		got, want = want, got
	}
	return got.percent && !want.percent && got.number.over(integer(100)).equals(want.number)
}

func roundsTo(n number, decimal value) bool {
	gap := cmplx.Abs(n.at[0] - decimal.number.at[0])
	return decimal.decimals >= roundedFrom && n.at[0] == n.at[1] &&
		gap <= 0.5*math.Pow(10, -float64(min(decimal.decimals, 12))) && gap <= 1e-4*cmplx.Abs(n.at[0])
}

func equalInAnyOrder(got, want []value) bool {
	unmatched := slices.Clone(want)
	for _, item := range got {
		i := slices.IndexFunc(unmatched, func(other value) bool { return equal(item, other) })
		if i < 0 {
			return false
		}
		unmatched = slices.Delete(unmatched, i, i+1)
	}
	return len(unmatched) == 0
}

// equalEquations holds when one is the other rearranged, or multiplied by a constant.
// A solution such as x = 42 has to be given solved, since 2x = 84 may be the question.
func equalEquations(got, want []value) bool {
	if slices.EqualFunc(got, want, equal) {
		return true
	}
	if unknown.MatchString(want[0].text) && want[1].numeral {
		return equal(got[1], want[0]) && equal(got[0], want[1])
	}
	if slices.ContainsFunc(slices.Concat(got, want), func(side value) bool { return side.kind != scalar }) {
		return false
	}
	a, b := got[0].number.plus(got[1].number.negated()), want[0].number.plus(want[1].number.negated())
	ratio := a.over(b)
	return b.at[0] != b.at[1] && ratio.at[0] != 0 && ratio.equals(constant(ratio.at[0]))
}
