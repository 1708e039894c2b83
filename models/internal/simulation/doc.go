// Package simulation is a SIMULATED cluster that trains MarsRL. No model runs, and no figure here comes from a GPU.
//
// The Temporal server, the workflows, the activities, the store and package serving are real, and each sampler is a
// worker of its own. Scripted are what an inference server and the trainer compute, and how long they take.
// assumptions_test.go has every number with its basis, and clock_test.go says how time is compressed.
//
//	go test ./models/internal/simulation -run '^$' -bench Cluster -benchtime 1x
package simulation
