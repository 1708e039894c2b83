//go:build !linux

package device

func withoutSignals(work func()) { work() }
