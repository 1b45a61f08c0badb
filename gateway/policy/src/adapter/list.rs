//! Passing a slice of the model to a module as a list of views, without allocating.

use std::{marker::PhantomData, mem::MaybeUninit};

use wasmtime::{
    Result, ValRaw,
    component::{
        __internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext},
        ComponentType, Lower,
    },
    format_err,
};

/// A list of `V`. Each `V` is made from an `M` at the moment when it is copied into the module.
pub struct ListView<'a, M, V>(&'a [M], PhantomData<V>);

pub fn list<M, V>(items: &[M]) -> ListView<'_, M, V> {
    ListView(items, PhantomData)
}

impl<'a, M, V: From<&'a M> + Lower> ListView<'a, M, V> {
    /// Copies the items into the module. Returns their address and their number.
    fn store<T>(&self, cx: &mut LowerContext<'_, T>, ty: InterfaceType) -> Result<[u32; 2]> {
        let InterfaceType::List(list) = ty else { return Err(format_err!("the type is not a list")) };
        let element = cx.types[list].element;
        let size = self.0.len().checked_mul(V::SIZE32).ok_or_else(|| format_err!("the list is too long"))?;
        let address = cx.realloc(0, 0, V::ALIGN32, size)?;
        for (index, item) in self.0.iter().enumerate() {
            V::from(item).linear_lower_to_memory(cx, element, address + index * V::SIZE32)?;
        }
        Ok([address.try_into()?, self.0.len().try_into()?])
    }
}

// SAFETY: the layout and the type check are those of `[V]`.
unsafe impl<M: Sync, V: ComponentType> ComponentType for ListView<'_, M, V> {
    type Lower = [ValRaw; 2];

    const ABI: CanonicalAbiInfo = <[V]>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        <[V]>::typecheck(ty, types)
    }
}

// SAFETY: both functions write the whole of a list's representation, which is an address and a length.
unsafe impl<'a, M: Sync, V: From<&'a M> + Lower> Lower for ListView<'a, M, V> {
    fn linear_lower_to_flat<T>(
        &self,
        cx: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        destination: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        destination.write(self.store(cx, ty)?.map(|value| ValRaw::u64(value.into())));
        Ok(())
    }

    fn linear_lower_to_memory<T>(&self, cx: &mut LowerContext<'_, T>, ty: InterfaceType, offset: usize) -> Result<()> {
        let [address, length] = self.store(cx, ty)?;
        *cx.get(offset) = address.to_le_bytes();
        *cx.get(offset + 4) = length.to_le_bytes();
        Ok(())
    }
}
