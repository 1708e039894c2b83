package rl

import (
	"math"
	"slices"
)

// z95 is how many deviations hold 95% of a normal distribution.
const z95 = 1.959964

// Estimate is a mean with its 95% interval.
type Estimate struct {
	Mean float64 `json:"mean"`
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// EstimateMean takes one value for each independent problem.
//
// For values in [0, 1] the interval is Wilson's, with the values' own variance:
// exactly his for 0s and 1s, narrower for averages of several samples, and never
// of width 0. Other values get the normal interval.
func EstimateMean(values []float64) Estimate {
	if len(values) == 0 {
		return Estimate{}
	}
	n := float64(len(values))
	mean, deviation := MeanAndDeviation(values)
	if slices.Min(values) < 0 || slices.Max(values) > 1 {
		margin := z95 * deviation / math.Sqrt(n)
		return Estimate{mean, mean - margin, mean + margin}
	}
	variance, shrink := deviation*deviation*(n-1)/n, 1+z95*z95/n
	centre := (mean + z95*z95/(2*n)) / shrink
	margin := z95 * math.Sqrt(variance/n+z95*z95/(4*n*n)) / shrink
	return Estimate{mean, max(min(centre-margin, mean), 0), min(max(centre+margin, mean), 1)}
}
