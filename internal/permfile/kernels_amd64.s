//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// LOAD_PLAN takes an unpackPlan at AX.
#define LOAD_PLAN \
	VMOVDQU      unpackPlan_bytes(AX), Y8;       \
	VMOVDQU      unpackPlan_bytes+32(AX), Y9;    \
	VMOVDQU      unpackPlan_shifts(AX), Y10;     \
	VMOVDQU      unpackPlan_shifts+32(AX), Y11;  \
	VPBROADCASTQ unpackPlan_mask(AX), Y12;       \
	VPBROADCASTQ unpackPlan_base(AX), Y13;       \
	MOVQ         unpackPlan_offsets(AX), R8;     \
	MOVQ         unpackPlan_offsets+8(AX), R9;   \
	MOVQ         unpackPlan_offsets+16(AX), R10; \
	MOVQ         unpackPlan_offsets+24(AX), R11

// UNPACK leaves in Y0 the two pairs of fields at the offsets a and b.
#define UNPACK(a, b, bytes, shifts) \
	VMOVDQU     (SI)(a*1), X0;         \
	VINSERTI128 $1, (SI)(b*1), Y0, Y0; \
	VPSHUFB     bytes, Y0, Y0;         \
	VPSRLVQ     shifts, Y0, Y0;        \
	VPAND       Y12, Y0, Y0;           \
	VPADDQ      Y13, Y0, Y0

// LOAD_NUMBERING takes an evenNumbering at AX.
#define LOAD_NUMBERING \
	VPBROADCASTQ evenNumbering_inverse(AX), Y2; \
	VPBROADCASTQ evenNumbering_scale(AX), Y3;   \
	VPBROADCASTQ evenNumbering_start(AX), Y4;   \
	VPBROADCASTQ evenNumbering_gap(AX), Y5;     \
	VPBROADCASTQ evenNumbering_last(AX), Y6;    \
	VPXOR        Y7, Y7, Y7

// NUMBER stores the numbers of the positions in Y0. It sets a sign bit in Y7 if one has that, or is above the last.
#define NUMBER(at) \
	VPSUBQ   Y0, Y6, Y1; \
	VPOR     Y0, Y1, Y1; \
	VPOR     Y1, Y7, Y7; \
	VPMULUDQ Y2, Y0, Y1; \
	VPSRLVQ  Y3, Y1, Y1; \
	VPMULUDQ Y5, Y1, Y1; \
	VPADDQ   Y4, Y0, Y0; \
	VPADDQ   Y1, Y0, Y0; \
	VMOVDQU  Y0, at(DI)

// func unpackVector(dst *uint64, fields *byte, steps, width int, plan *unpackPlan)
TEXT ·unpackVector(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ fields+8(FP), SI
	MOVQ steps+16(FP), CX
	MOVQ width+24(FP), DX
	MOVQ plan+32(FP), AX
	LOAD_PLAN

loop:
	UNPACK(R8, R9, Y8, Y10)
	VMOVDQU Y0, (DI)
	UNPACK(R10, R11, Y9, Y11)
	VMOVDQU Y0, 32(DI)
	ADDQ    DX, SI
	ADDQ    $64, DI
	DECQ    CX
	JNZ     loop
	VZEROUPPER
	RET

// func unpackNumberedVector(dst *uint64, fields *byte, steps, width int, plan *unpackPlan, even *evenNumbering) bool
TEXT ·unpackNumberedVector(SB), NOSPLIT, $0-49
	MOVQ dst+0(FP), DI
	MOVQ fields+8(FP), SI
	MOVQ steps+16(FP), CX
	MOVQ width+24(FP), DX
	MOVQ plan+32(FP), AX
	LOAD_PLAN
	MOVQ even+40(FP), AX
	LOAD_NUMBERING

loop:
	PREFETCHT0 2048(DI)
	UNPACK(R8, R9, Y8, Y10)
	NUMBER(0)
	UNPACK(R10, R11, Y9, Y11)
	NUMBER(32)
	ADDQ       DX, SI
	ADDQ       $64, DI
	DECQ       CX
	JNZ        loop
	VMOVMSKPD  Y7, AX
	TESTL      AX, AX
	SETEQ      ret+48(FP)
	VZEROUPPER
	RET

// func numberVector(dst, positions *uint64, n int, even *evenNumbering) bool
TEXT ·numberVector(SB), NOSPLIT, $0-33
	MOVQ dst+0(FP), DI
	MOVQ positions+8(FP), SI
	MOVQ n+16(FP), CX
	MOVQ even+24(FP), AX
	LOAD_NUMBERING

loop:
	VMOVDQU   (SI), Y0
	NUMBER(0)
	VMOVDQU   32(SI), Y0
	NUMBER(32)
	ADDQ      $64, SI
	ADDQ      $64, DI
	SUBQ      $8, CX
	JNZ       loop
	VMOVMSKPD Y7, AX
	TESTL     AX, AX
	SETEQ     ret+32(FP)
	VZEROUPPER
	RET

// PAGE loads the entry of one position's page into all of a register. A position takes size bytes, of which the
// upper four, if any, are zero.
#define PAGE(size, i, into) \
	SHRXL        DX, (size*i)(SI), AX; \
	VPBROADCASTQ (R8)(AX*8), into

// PAGES leaves the entries of four positions in a register. Loads and blends are quicker than a gather.
#define PAGES(size, i, into) \
	PAGE(size, i, into);            \
	PAGE(size, (i+1), Y4);          \
	PAGE(size, (i+2), Y5);          \
	PAGE(size, (i+3), Y6);          \
	VPBLENDD $0x0C, Y4, into, into; \
	VPBLENDD $0xC0, Y6, Y5, Y5;     \
	VPBLENDD $0xF0, Y5, into, into

// LOAD_ADDRESSING takes an addressing at AX.
#define LOAD_ADDRESSING \
	MOVQ         addressing_pages(AX), R8;     \
	MOVL         addressing_pageBits(AX), DX;  \
	VPBROADCASTD addressing_pageBits(AX), Y10; \
	VPBROADCASTD addressing_inPage(AX), Y11;   \
	VPBROADCASTD addressing_firstID(AX), Y12;  \
	VPBROADCASTD addressing_lastDestination(AX), Y13

// ADDRESSES stores those of the 8 positions at SI, or jumps to done. Y0 has them in lanes of 32 bits, in the order
// 0, 1, 4, 5, 2, 3, 6, 7, which interleaving the halves of the addresses undoes.
#define ADDRESSES(size) \
	PAGES(size, 0, Y2);                                                       \
	PAGES(size, 4, Y3);                                                       \
	VSHUFPS    $0xDD, Y3, Y2, Y1;                                             \
	VSHUFPS    $0x88, Y3, Y2, Y2;                                             \
	VPADDD     Y0, Y1, Y1;     /* offsets in the page's first destination */  \
	VPADDD     Y0, Y2, Y2;                                                    \
	VPSRLVD    Y10, Y2, Y3;    /* destinations */                             \
	VPCMPGTD   Y13, Y3, Y4;                                                   \
	VPMOVMSKB  Y4, AX;                                                        \
	TESTL      AX, AX;                                                        \
	JNZ        done;                                                          \
	VPAND      Y11, Y2, Y2;    /* offsets in the next destination */          \
	VPAND      Y11, Y0, Y0;                                                   \
	VPCMPGTD   Y2, Y0, Y0;     /* whether the sum carried */                  \
	VBLENDVPS  Y0, Y2, Y1, Y1;                                                \
	VPADDD     Y12, Y3, Y3;                                                   \
	VPUNPCKLDQ Y3, Y1, Y0;                                                    \
	VPUNPCKHDQ Y3, Y1, Y1;                                                    \
	VMOVDQU    Y0, (DI);                                                      \
	VMOVDQU    Y1, 32(DI);                                                    \
	ADDQ       $(8*size), SI;                                                 \
	ADDQ       $64, DI

// func addressVector(dst, positions *uint64, n int, a *addressing) int
TEXT ·addressVector(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         positions+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         a+24(FP), AX
	LOAD_ADDRESSING
	VPBROADCASTQ addressing_beyondPages(AX), Y14

loop:
	PREFETCHT0 2048(DI)
	VMOVDQU    (SI), Y0
	VMOVDQU    32(SI), Y1
	VPOR       Y0, Y1, Y2
	VPTEST     Y14, Y2
	JNZ        done
	VSHUFPS    $0x88, Y1, Y0, Y0
	ADDRESSES(8)
	SUBQ       $8, CX
	JNZ        loop

done:
	MOVQ n+16(FP), AX
	SUBQ CX, AX
	MOVQ AX, ret+32(FP)
	VZEROUPPER
	RET

// func addressNarrowVector(dst *uint64, positions *uint32, n int, a *addressing) int
TEXT ·addressNarrowVector(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         positions+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         a+24(FP), AX
	LOAD_ADDRESSING
	VPBROADCASTQ addressing_beyondPages(AX), Y14
	VPSHUFD      $0, Y14, Y14

loop:
	PREFETCHT0 2048(DI)
	VPERMQ     $0xD8, (SI), Y0
	VPTEST     Y14, Y0
	JNZ        done
	ADDRESSES(4)
	SUBQ       $8, CX
	JNZ        loop

done:
	MOVQ n+16(FP), AX
	SUBQ CX, AX
	MOVQ AX, ret+32(FP)
	VZEROUPPER
	RET

// func unpackNarrowVector(dst *uint32, fields *byte, steps, width int, plan *narrowPlan)
TEXT ·unpackNarrowVector(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         fields+8(FP), SI
	MOVQ         steps+16(FP), CX
	MOVQ         width+24(FP), DX
	MOVQ         plan+32(FP), AX
	VMOVDQU      narrowPlan_bytes(AX), Y1
	VMOVDQU      narrowPlan_shifts(AX), Y2
	VPBROADCASTD narrowPlan_mask(AX), Y3
	VPBROADCASTD narrowPlan_base(AX), Y4
	MOVQ         DX, BX
	SHRQ         $1, BX

loop:
	VMOVDQU     (SI), X0
	VINSERTI128 $1, (SI)(BX*1), Y0, Y0
	VPSHUFB     Y1, Y0, Y0
	VPSRLVD     Y2, Y0, Y0
	VPAND       Y3, Y0, Y0
	VPADDD      Y4, Y0, Y0
	VMOVDQU     Y0, (DI)
	ADDQ        DX, SI
	ADDQ        $32, DI
	DECQ        CX
	JNZ         loop
	VZEROUPPER
	RET

// LIST stores the indexes of one byte's bits. First holds that of its lowest bit, and moves on by a word.
#define LIST(at, first) \
	MOVBLZX at(SI), AX;            \
	POPCNTL AX, BX;                \
	SHLL    $4, AX;                \
	VPADDW  (DX)(AX*1), first, X0; \
	VMOVDQU X0, (DI);              \
	LEAQ    (DI)(BX*2), DI;        \
	VPADDW  X9, first, first

// func listBitsVector(dst *uint16, words *uint64, n int, table *[256][8]uint16, next *uint64) int
TEXT ·listBitsVector(SB), NOSPLIT, $0-48
	MOVQ         dst+0(FP), DI
	MOVQ         words+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         table+24(FP), DX
	MOVQ         next+32(FP), R8
	MOVL         $8, AX
	VMOVD        AX, X2
	VPBROADCASTW X2, X2
	VPXOR        X1, X1, X1
	VPADDW       X2, X2, X3
	VPADDW       X2, X3, X4
	VPADDW       X2, X4, X5
	VPADDW       X2, X5, X6
	VPADDW       X2, X6, X7
	VPADDW       X2, X7, X8
	VPADDW       X2, X8, X9

	// An index takes 8 bytes there and 2 here, so R8 + 4*DI is where the next will go.
	MOVQ DI, AX
	SHLQ $2, AX
	SUBQ AX, R8

loop:
	PREFETCHT0 (R8)(DI*4)
	LIST(0, X1)
	LIST(1, X2)
	LIST(2, X3)
	LIST(3, X4)
	PREFETCHT0 (R8)(DI*4)
	LIST(4, X5)
	LIST(5, X6)
	LIST(6, X7)
	LIST(7, X8)
	ADDQ $8, SI
	DECQ CX
	JNZ  loop
	SUBQ dst+0(FP), DI
	SHRQ $1, DI
	MOVQ DI, ret+40(FP)
	RET

// COMPRESS stores the indexes of 32 bits. Z1 holds those of all 32, and moves on.
#define COMPRESS(at) \
	PREFETCHT0    (R8)(DI*4);     \
	KMOVD         at(SI), K1;     \
	POPCNTL       at(SI), BX;     \
	VPCOMPRESSW.Z Z1, K1, Z0;     \
	VMOVDQU16     Z0, (DI);       \
	LEAQ          (DI)(BX*2), DI; \
	VPADDW        Z2, Z1, Z1

// func compressBitsVector(dst *uint16, words *uint64, n int, first *[32]uint16, next *uint64) int
TEXT ·compressBitsVector(SB), NOSPLIT, $0-48
	MOVQ         dst+0(FP), DI
	MOVQ         words+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         first+24(FP), DX
	MOVQ         next+32(FP), R8
	VMOVDQU16    (DX), Z1
	MOVL         $32, AX
	VPBROADCASTW AX, Z2
	MOVQ         DI, AX
	SHLQ         $2, AX
	SUBQ         AX, R8

loop:
	COMPRESS(0)
	COMPRESS(4)
	ADDQ $8, SI
	DECQ CX
	JNZ  loop
	SUBQ dst+0(FP), DI
	SHRQ $1, DI
	MOVQ DI, ret+40(FP)
	VZEROUPPER
	RET

// FIRST_FOUR stores the numbers of the first four bits of a word's byte i. Y1 holds that of the word's lowest bit.
#define FIRST_FOUR(i, byte, more, next) \
	MOVBLZX   byte, AX;               \
	POPCNTL   AX, R10;                \
	VPMOVZXBQ (2048*i)(DX)(AX*8), Y0; \
	VPADDQ    Y1, Y0, Y0;             \
	VMOVDQU   Y0, (DI);               \
	CMPL      R10, $4;                \
	JA        more;                   \
next:                                 \
	LEAQ      (DI)(R10*8), DI

#define LAST_FOUR(i, more, next) \
more:                                   \
	VPMOVZXBQ (2048*i+4)(DX)(AX*8), Y0; \
	VPADDQ    Y1, Y0, Y0;               \
	VMOVDQU   Y0, 32(DI);               \
	JMP       next

// func numberBitsVector(dst, words *uint64, n int, base uint64, table *bitLists) int
TEXT ·numberBitsVector(SB), NOSPLIT, $0-48
	MOVQ         dst+0(FP), DI
	MOVQ         words+8(FP), SI
	MOVQ         n+16(FP), CX
	VPBROADCASTQ base+24(FP), Y1
	MOVQ         table+32(FP), DX
	MOVL         $64, AX
	VMOVQ        AX, X2
	VPBROADCASTQ X2, Y2

	// A load may have to wait until the places of all earlier stores are known, and those depend on the bits.
	// So each word is loaded a turn ahead.
	MOVQ (SI), R9

loop:
	MOVQ R9, BX
	CMPQ CX, $1
	JEQ  loaded
	MOVQ 8(SI), R9

loaded:
	PREFETCHT0 4096(DI)
	PREFETCHT0 4160(DI)
	FIRST_FOUR(0, BL, more0, next0)
	FIRST_FOUR(1, BH, more1, next1)
	SHRQ $16, BX
	FIRST_FOUR(2, BL, more2, next2)
	FIRST_FOUR(3, BH, more3, next3)
	SHRQ $16, BX
	PREFETCHT0 4160(DI)
	FIRST_FOUR(4, BL, more4, next4)
	FIRST_FOUR(5, BH, more5, next5)
	SHRQ $16, BX
	FIRST_FOUR(6, BL, more6, next6)
	FIRST_FOUR(7, BH, more7, next7)
	VPADDQ Y2, Y1, Y1
	ADDQ   $8, SI
	DECQ   CX
	JNZ    loop
	SUBQ   dst+0(FP), DI
	SHRQ   $3, DI
	MOVQ   DI, ret+40(FP)
	VZEROUPPER
	RET

	LAST_FOUR(0, more0, next0)
	LAST_FOUR(1, more1, next1)
	LAST_FOUR(2, more2, next2)
	LAST_FOUR(3, more3, next3)
	LAST_FOUR(4, more4, next4)
	LAST_FOUR(5, more5, next5)
	LAST_FOUR(6, more6, next6)
	LAST_FOUR(7, more7, next7)

// func selectVector(dst, planes *uint64, n int, invert *[2]uint64)
TEXT ·selectVector(SB), NOSPLIT, $0-32
	MOVQ           dst+0(FP), DI
	MOVQ           planes+8(FP), SI
	MOVQ           n+16(FP), CX
	MOVQ           invert+24(FP), AX
	VBROADCASTI128 (AX), Y4

loop:
	VPXOR       (SI), Y4, Y0
	VPXOR       32(SI), Y4, Y1
	VPUNPCKLQDQ Y1, Y0, Y2
	VPUNPCKHQDQ Y1, Y0, Y3
	VPAND       Y2, Y3, Y0
	VPERMQ      $0xD8, Y0, Y0
	VMOVDQU     Y0, (DI)
	ADDQ        $64, SI
	ADDQ        $32, DI
	SUBQ        $4, CX
	JNZ         loop
	VZEROUPPER
	RET

#define WIDEN(from, to) \
	VPMOVZXWQ from(SI), Y0; \
	VPADDQ    Y1, Y0, Y0;   \
	VMOVDQU   Y0, to(DI)

// func widenVector(dst *uint64, values *uint16, n int, base uint64)
TEXT ·widenVector(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         values+8(FP), SI
	MOVQ         n+16(FP), CX
	VPBROADCASTQ base+24(FP), Y1

loop:
	WIDEN(0, 0)
	WIDEN(8, 32)
	WIDEN(16, 64)
	WIDEN(24, 96)
	ADDQ $32, SI
	ADDQ $128, DI
	SUBQ $16, CX
	JNZ  loop
	VZEROUPPER
	RET

// PLACE fills four rows from the indexes in Y0.
#define PLACE(at) \
	VMOVDQU  at(DX)(AX*1), Y1; \
	VPSHUFB  Y1, Y0, Y2;       \
	VPCMPEQQ Y1, Y4, Y1;       \
	VPADDQ   Y3, Y2, Y2;       \
	VPOR     Y1, Y2, Y2;       \
	VMOVDQU  Y2, at(DI)

// func placeVector(
//	rows *uint64, indexes *uint16, n int, deleted *byte, steps int, base uint64, table *placeTable,
// ) (taken, used int)
TEXT ·placeVector(SB), NOSPLIT, $0-72
	MOVQ         rows+0(FP), DI
	MOVQ         indexes+8(FP), SI
	MOVQ         n+16(FP), R9
	MOVQ         deleted+24(FP), R8
	MOVQ         steps+32(FP), R10
	VPBROADCASTQ base+40(FP), Y3
	MOVQ         table+48(FP), DX
	VPCMPEQQ     Y4, Y4, Y4
	XORL         CX, CX             // steps taken
	XORL         R11, R11           // indexes used

loop:
	MOVBLZX        (R8)(CX*1), AX
	VBROADCASTI128 (SI)(R11*2), Y0
	POPCNTL        AX, BX
	SHLL           $6, AX
	PLACE(0)
	PLACE(32)
	ADDQ           $8, R11
	SUBQ           BX, R11
	ADDQ           $64, DI
	INCQ           CX
	CMPQ           CX, R10
	JAE            done
	CMPQ           R11, R9
	JB             loop

done:
	MOVQ CX, taken+56(FP)
	MOVQ R11, used+64(FP)
	VZEROUPPER
	RET

// SPREAD fills the 8 rows of one byte. A move takes 128 bytes.
#define SPREAD(i) \
	MOVBLZX i(R8), AX;                           \
	MOVL    spreadTable_taken(DX)(AX*8), BX;     \
	MOVL    (spreadTable_taken+4)(DX)(AX*8), R9; \
	SHLL    $7, AX;                              \
	VMOVDQU (DX)(AX*1), Y0;                      \
	VMOVDQU 32(DX)(AX*1), Y1;                    \
	VPERMD  (SI), Y0, Y0;                        \
	VPERMD  (SI)(BX*1), Y1, Y1;                  \
	VPOR    64(DX)(AX*1), Y0, Y0;                \
	VPOR    96(DX)(AX*1), Y1, Y1;                \
	VMOVDQU Y0, (64*i)(DI);                      \
	VMOVDQU Y1, (64*i+32)(DI);                   \
	ADDQ    R9, SI

// func spreadVector(rows, live, deleted *uint64, words int, table *spreadTable)
TEXT ·spreadVector(SB), NOSPLIT, $0-40
	MOVQ rows+0(FP), DI
	MOVQ live+8(FP), SI
	MOVQ deleted+16(FP), R8
	MOVQ words+24(FP), CX
	MOVQ table+32(FP), DX

loop:
	SPREAD(0)
	SPREAD(1)
	SPREAD(2)
	SPREAD(3)
	SPREAD(4)
	SPREAD(5)
	SPREAD(6)
	SPREAD(7)
	ADDQ $512, DI
	ADDQ $8, R8
	DECQ CX
	JNZ  loop
	VZEROUPPER
	RET

// func narrowVector(dst *uint32, values *uint64, n int)
TEXT ·narrowVector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ values+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VMOVDQU (SI), Y0
	VSHUFPS $0x88, 32(SI), Y0, Y0
	VPERMQ  $0xD8, Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $64, SI
	ADDQ    $32, DI
	SUBQ    $8, CX
	JNZ     loop
	VZEROUPPER
	RET
