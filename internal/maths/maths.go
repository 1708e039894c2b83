// Package maths finds the final answer in a reply, and compares it with a reference.
//
// It does no symbolic algebra. Numbers are compared exactly while they stay
// rational, and expressions by their values at a few fixed points. With bounds on
// length, depth and the size of numbers, no input can make it slow.
package maths

import "strings"

// Grade reports whether a reply's final answer is the reference's.
// The reference may be a bare answer, or a worked solution that marks one.
func Grade(reply, reference string) bool {
	if marked, ok := markedAnswer(reference); ok {
		reference = marked
	}
	want := parse(reference)
	answer, found := finalAnswer(reply)
	if found && equal(parse(answer), want) {
		return true
	}
	// A reply may be nothing but its answer, which need not hold a number.
	_, marked := markedAnswer(reply)
	return !marked && equal(parse(reply), want)
}

// Key returns a text that is the same for replies with the same final answer, and is empty if there is none.
func Key(reply string) string {
	answer, found := finalAnswer(reply)
	if !found {
		return strings.ToLower(strings.Join(strings.Fields(reply), " "))
	}
	v := parse(answer)
	for v.kind == equation {
		v = v.items[1]
	}
	if v.number.exact != nil && !v.numeral {
		return "comes to " + v.key() // it is not graded as the numeral is, so it does not vote with it
	}
	return v.key()
}
