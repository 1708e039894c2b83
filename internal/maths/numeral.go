package maths

import "regexp"

const (
	decimalForm  = `(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\d*\.\d*\\overline\{?\d+\}?`
	fractionForm = `(?:\d+ ?)?\\frac ?(?:\{ ?-?\d+ ?\}|\d) ?(?:\{ ?-?\d+ ?\}|\d)|(?:\d+ )?\d+ ?[/:] ?-?\d+`
	powerOfTen   = ` ?\* ?10\^ ?[{(]?[-+]?\d+[})]?`
)

var numeralForm = regexp.MustCompile(`^[-+({ ]*(?:` + decimalForm + `|(` + fractionForm + `))[)} ]*(?:` + powerOfTen + `)?[°)} ]*$`)

// isNumeral reports whether a text gives its number with no arithmetic left to do. 7/2 does, and 84/2 and 6·7 do not.
func isNumeral(text string, n number) bool {
	match := numeralForm.FindStringSubmatch(text)
	return match != nil && (match[1] == "" || n.exact == nil || !n.exact.IsInt())
}
