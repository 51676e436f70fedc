package txn

import (
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyAddBase, footprintAddBase) }

func applyAddBase(s *state, a *pb.AddBase) error {
	if _, taken := s.baseTokens[a.Local]; taken || a.Base.GetPath() == "" {
		return errs.Invalid("the local base %d is added twice, or has no path", a.Local)
	}
	base := proto.CloneOf(a.Base)
	base.Id = 1
	for _, other := range s.Manifest.BasePaths {
		if other.Path == base.Path || base.Name != nil && other.GetName() == *base.Name {
			return errs.Invalid("base %d has that name or that path already", other.Id)
		}
		base.Id = max(base.Id, other.Id+1)
	}
	s.Manifest.BasePaths = append(s.Manifest.BasePaths, base)
	s.baseTokens[a.Local] = base.Id
	return nil
}

func footprintAddBase(f *Footprint, a *pb.AddBase) {
	f.write(named("the base path %q", a.Base.GetPath()))
	if name := a.Base.GetName(); name != "" {
		f.write(named("the base name %q", name))
	}
}
