package sampler

import (
	"context"
	"slices"

	"github.com/marsflow/marsflow/models/internal/transformer"
)

// version is some weights that a batch is decoding with.
type version struct {
	name, agent string
	model       *transformer.Model
	release     func()
}

// versions are those of one batch. They share a base model, and no agent has two.
type versions struct {
	loaded []*version

	joined      *transformer.MultiLoRA // is kept while its versions come and go between their segments
	joinedNames []string
}

func (vs *versions) find(name string) *version {
	if i := slices.IndexFunc(vs.loaded, func(v *version) bool { return v.name == name }); i >= 0 {
		return vs.loaded[i]
	}
	return nil
}

// haveRoomFor reports whether a job on the same base model can be decoded beside the others.
func (vs *versions) haveRoomFor(j *job) bool {
	if len(vs.loaded) == 0 || vs.find(j.Version) != nil {
		return true
	}
	sameAgent := slices.ContainsFunc(vs.loaded, func(v *version) bool { return v.agent == j.Agent })
	return !sameAgent && len(vs.loaded) < j.MaxAgents
}

// load returns a job's version.
func (vs *versions) load(j *job) (*version, error) {
	if v := vs.find(j.Version); v != nil {
		return v, nil
	}
	model, release, err := j.Load(context.WithoutCancel(j.ctx))
	if err != nil {
		return nil, err
	}
	v := &version{name: j.Version, agent: j.Agent, model: model, release: release}
	vs.loaded = append(vs.loaded, v)
	return v, nil
}

// releaseUnused lets go of the versions that none of some sub-batches has, and reports whether there were any.
func (vs *versions) releaseUnused(subBatches []*subBatch) (released bool) {
	if len(subBatches) == 0 { // the base model may go with the last version
		vs.joined.Free()
		vs.joined, vs.joinedNames = nil, nil
	}
	vs.loaded = slices.DeleteFunc(vs.loaded, func(v *version) bool {
		if slices.ContainsFunc(subBatches, func(s *subBatch) bool { return s.version == v }) {
			return false
		}
		v.release()
		released = true
		return true
	})
	return released
}

// decode runs a step, given the version of each of its tokens.
func (vs *versions) decode(step transformer.Step, versionOf []*version) *transformer.NextTokens {
	if len(vs.loaded) == 1 {
		return vs.loaded[0].model.Decode(step)
	}
	if slices.ContainsFunc(vs.loaded, func(v *version) bool { return !slices.Contains(vs.joinedNames, v.name) }) {
		vs.joined.Free()
		vs.joinedNames = nil
		var models []*transformer.Model
		for _, v := range vs.loaded {
			models, vs.joinedNames = append(models, v.model), append(vs.joinedNames, v.name)
		}
		vs.joined = transformer.JoinAdapters(models)
	}
	var modelOf []int
	for _, v := range versionOf {
		modelOf = append(modelOf, slices.Index(vs.joinedNames, v.name))
	}
	return vs.joined.Decode(step, modelOf)
}
